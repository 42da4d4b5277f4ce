-- Removes the shard. Gives the time and the state that it had.

--#include layout
--#include ownership

call('UNLINK', DATA, INDEX, EXPIRY, LOG, VALUES)
return { now, state }
