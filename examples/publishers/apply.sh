#!/usr/bin/env bash
# Applies a stack and waits until it is Ready. Needs jq and the nats CLI, which reads NATS_URL.
set -euo pipefail

file=${1:?usage: apply.sh FILE.json [SECONDS]}
seconds=${2:-600}
namespace=$(jq -r '.metadata.namespace // "default"' "$file")

fail() {
  echo "Error: $*" >&2
  exit 1
}

# Sends standard input to a verb and prints the reply. Silence is made to look like a refusal.
# The deadline keeps a request that was held up from undoing a later one.
call() {
  nats request --raw --no-templates --force-stdin --timeout 30s "lazuli.api.$1.$namespace" \
    --header "Lazuli-Deadline:$(($(date +%s) + 30))000" 2> >(grep -v 'Reading payload from STDIN' >&2) |
    jq -s '.[0] // {error: {code: "Unavailable", message: "no coordinator answers"}}'
}

# Prints a part of the last reply.
field() { jq -r "$1" <<<"$reply"; }
refusal='.error // empty | "\(.code): \(.message)"'
ready='.stack.status.conditions[] | select(.type == "Ready")'

reply=$(jq '{stack: .}' "$file" | call apply) || true
[[ -z $(field "$refusal") ]] || fail "$(field "$refusal")"
read -r name uid generation < <(field '.stack.metadata | "\(.name) \(.uid) \(.generation)"')

while true; do
  reply=$(jq -n --arg name "$name" '{name: $name}' | call get) || true
  why=$(field "$refusal")
  if [[ -z $why ]]; then
    [[ $(field '.stack.metadata | .deletionTimestamp // .uid') == "$uid" ]] ||
      fail "Conflict: the stack was deleted meanwhile"
    [[ $(field "$ready | .status == \"True\" and .observedGeneration >= $generation") == true ]] && break
    why=$(field "$ready"' | "\(.reason): \(.message)"')
  elif [[ $why != Unavailable:* ]]; then
    fail "$why"
  fi
  ((SECONDS < seconds)) || fail "not Ready after $seconds s: $why"
  sleep 1
done
echo "$name is Ready at generation $(field .stack.metadata.generation)"
