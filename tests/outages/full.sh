#!/usr/bin/env bash
# Jobs on three hosts must end with the right result after an outage. The cases run side by side, and mostly sleep.
#   [AT_ONCE=21] full.sh FOLDER/OF/PROGRAMS [PATTERN...]
# The folder has outage_trainer and lockstep-run. A pattern such as 'elastic.*.loss' selects cases, and without one all
# but the short ones run. A case is called KIND.START.OUTAGE:
#   KIND    mirrored, elastic or ps
#   START   hand, or launcher: lockstep-run over a real sshd
#   OUTAGE  drop     no packet passes for 45 s, under default options like the next four
#           down     every host's interface is down for 45 s
#           loss     30% of packets are lost for 40 s
#           early    as drop, from before the first step, and so before its links are dialled
#           full     as drop, while a link is saturated
#           limit20, limit60   90% of that liveness limit
#           end      none of the chief's packets passes for 45 s of a limit of 60 s, from the job's last collective on
#           short, shortend    as drop and end, for 3.5 s of a limit of 6 s
# A job that is started by hand has an evaluator too, on a fourth host.
# shellcheck source=tests/support/helpers.sh
source "$(dirname "$0")/../support/helpers.sh"
bin=${1:?usage: full.sh FOLDER/OF/PROGRAMS [PATTERN...]}
patterns=("${@:2}")
(($# > 1)) || patterns=('*.*.[!s]*')

cases=()
for name in {mirrored,elastic,ps}.{hand,launcher}.{limit60,drop,down,loss,early,full,end,limit20,short,shortend}; do
  for pattern in "${patterns[@]}"; do
    # shellcheck disable=SC2053 # it is a pattern
    [[ $name != $pattern ]] || { cases+=("$name") && break; }
  done
done
((${#cases[@]} > 0)) || fail "no case matches ${patterns[*]}"

run_case() {
  local began=$SECONDS status=0
  bash "$root/tests/outages/outage.sh" "$bin" "$1" >"$scratch/$1" 2>&1 || status=$?
  echo "== $1: status $status after $((SECONDS - began)) s"$'\n'"$(<"$scratch/$1")"
  echo "$1" >>"$scratch/status$status"
}

for name in "${cases[@]}"; do
  while (($(jobs -pr | wc -l) >= ${AT_ONCE:-21})); do wait -n || true; done
  run_case "$name" &
  sleep 0.5 # setting one up takes the processor
done
wait
failed=$(find "$scratch" -name 'status*' ! -name status0 ! -name status77 -exec cat {} +)
[[ -z $failed ]] || fail "$failed"
[[ -e $scratch/status0 ]] || exit 77
