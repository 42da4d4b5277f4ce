-- Removes the shard. Gives the time and the state that it had.

call('UNLINK', DATA, INDEX, EXPIRY, LOG)
return { server_time(), state, 0 }
