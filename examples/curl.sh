#!/bin/sh
# The whole loop with curl alone: an item goes from tentative to settled and survives a restart.
set -eu
folder=$(mktemp -d)
trap 'kill "$server" 2>/dev/null; wait; rm -r "$folder"' EXIT
token=$(instar-proto token --db "$folder/agent.db")

start() {
    : >"$folder/url"
    instar-proto serve --port 0 --db "$folder/agent.db" --json >"$folder/url" &
    server=$!
    until [ -s "$folder/url" ]; do kill -0 "$server"; sleep 0.1; done
    url=$(cut -d'"' -f4 "$folder/url")
}

call() {
    route=$1
    shift
    curl -sSf -H "Authorization: Bearer $token" "$url/topic-intent/launch/$route" "$@"
    echo
}

start
call 'messages?wait=true' -d '{"author": "user", "text": "We host in Oslo.", "messageId": "1"}'
call refs
item=$(call refs | sed 's/.*"refId":"\([^"]*\)".*/\1/')

call messages -d '{"author": "agent", "text": "So Oslo is final?", "messageId": "2"}'
call pending -d "{\"refId\": \"$item\"}"
call 'messages?wait=true' -d '{"author": "user", "text": "Yes", "messageId": "3"}'
call refs

echo "restarting"
kill "$server"
wait "$server"
start
call briefing
