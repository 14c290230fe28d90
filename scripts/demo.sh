# A tour of mcpd in a home of its own, which is gone afterwards.
set -eu
MCPD_HOME=$(mktemp -d)
export MCPD_HOME
trap 'mcpd daemon stop; rm -rf "$MCPD_HOME"' EXIT

show() {
    printf '\n$ %s\n' "$1"
    eval "$1"
}

show 'mcpd new demo -- python -m mcpd.demo'
show 'mcpd new other -- python -m mcpd.demo'
show 'mcpd ls'
show "mcpd send demo '{\"jsonrpc\":\"2.0\",\"id\":1,\"method\":\"prompts/list\"}'"
show 'mcpd tools other'
show 'mcpd call other add a=2 b=40'
show 'mcpd capture other -n 2'
show 'mcpd daemon stop'
