#!/bin/sh
set -eu
site="$HOME/$(ctx instance id)"
mkdir -p "$site"
ctx node properties version > "$site/index.html"
nohup python3 -m http.server --directory "$site" "$(ctx node properties port)" > "$site.log" 2>&1 &
echo $! > "$site.pid"
