# shellcheck shell=bash
# A job of two workers is killed at 50 seeded moments, and must end with the weights of an unbroken run.
# shellcheck source=tests/examples/gpt.sh
source "$(dirname "$0")/gpt.sh"
shopt -s nullglob

flags=("${tiny[@]}" --text "$short" --dropout 0.1 --loss-scaling --distribute multi)
saved=$scratch/saved

# RANDOM's sequence differs between versions of bash, so the moments have a generator. draw N sets `drawn` below N.
seed=7
draw() { seed=$(((seed * 1103515245 + 12345) % 2147483648)) drawn=$((seed / 65536 % $1)); }

# Sets `step` to that of the newest checkpoint, and `partial` to the file of a save under way. It starts no process, so
# that a loop over it is quick enough to see a save.
look() {
  local files=("$saved"/checkpoint-*) partials=("$saved"/.checkpoint-*.partial)
  step=0 partial=${partials[0]:-}
  ((${#files[@]} == 0)) || step=${files[-1]##*-step-}
  step=${step%.safetensors}
}

has_saved() {
  look && ((step > $1)) && [[ $# == 1 || -n $partial ]] && return
  kill -0 "${worker_pids[0]}" || fail "the chief has ended"
  return 1
}

# await_save BEYOND [inside] returns when a checkpoint has passed that step, or inside a save after that.
await_save() { wait_pause=0 wait_until has_saved "$@"; }

inside=0 reached=0
for ((round = 0; round < 50; ++round)); do
  start_local_workers 2 "$scratch" "$program" "${flags[@]}" --steps 1000000 --checkpoint "$saved" --checkpoint-every 3 \
    2>"$scratch/error"
  draw 3
  victims=("${worker_pids[@]:drawn % 2:drawn / 2 + 1}") # the chief, the other, or both
  draw 30
  case $((round % 5)) in
    0) # while it joins or restores, where a lone worker would wait for the other
      victims=("${worker_pids[@]}")
      sleep "${drawn}e-3"
      ;;
    1 | 2) await_save "$reached" && sleep "${drawn}e-3" ;;
    *) await_save $((reached + drawn)) inside ;;
  esac
  kill -STOP "${victims[@]}" # or the second could see the first die, and exit before its own signal
  kill -KILL "${victims[@]}"

  for pid in "${worker_pids[@]}"; do
    status=0 expected=1
    { wait "$pid" || status=$?; } 2>/dev/null
    [[ " ${victims[*]} " != *" $pid "* ]] || expected=137
    expect_equal "a status in round $round, after '$(<"$scratch/error")'," "$status" "$expected"
  done
  worker_pids=()
  ! grep -i damaged "$scratch/error" || fail "a kill damaged a checkpoint"
  look
  ((step >= reached)) || fail "round $round went back from step $reached to $step"
  # A run's first save removes what an earlier kill left, so after one this file is new.
  ((step == reached)) || [[ -z $partial ]] || inside=$((inside + 1))
  reached=$step
done
echo "$inside kills fell inside a save; the job reached step $reached"
((inside >= 3)) || fail "too few kills fell inside a save"

flags+=(--steps $((reached + 10)) --log-every 1000000)
run_workers 2 "${flags[@]}"
unbroken=$(field weights_hash)
run_workers 2 "${flags[@]}" --checkpoint "$saved"
expect_equal "the resumed run" "$(field first_step) $(field weights_hash)" "$reached $unbroken"
look
expect_equal "what is left of broken saves" "$partial" ""
