# Outlives the test process to clean up after it. Each line on stdin is the id of the server that
# is now running, or is empty if none is. Stdin ends when the test process does, however it ends.
while read -r line; do server=$line; done
[ -z "$server" ] || kill -9 "$server"
rm -rf "$1" || { sleep 1; rm -rf "$1"; }
