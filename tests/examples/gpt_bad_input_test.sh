# shellcheck shell=bash
# Every bad input gets one message that names the cause, and harms no file.
# shellcheck source=tests/examples/gpt.sh
source "$(dirname "$0")/gpt.sh"

refused 2 "give --text FILE or --tokens FILE"
refused 2 "--heads 3 does not divide --width 64" --text "$short" --heads 3
refused 2 "the limit is a billion" --text "$short" --width 8192 --layers 128
refused 2 '--update is "both"' --update both
refused 2 '--zero is "4"' --zero 4
refused 2 'give --zero or --update, not both' --zero 2 --update plain
refused 2 '--shards needs --zero 2 or --zero 3' --shards 2
refused 2 '--context is "0"' --context 0
for value in nan inf -0.1 1 0,1 ""; do refused 2 "--dropout is \"$value\", but must be a number" --dropout "$value"; done

flags=("${tiny[@]}" --steps 1)
file=$scratch/file
refused 1 "$file" "${flags[@]}" --text "$file"
refused 1 "$scratch" "${flags[@]}" --text "$scratch"
: >"$file"
refused 1 "\"$file\" is empty" "${flags[@]}" --text "$file"
refused 1 "has no bytes" "${flags[@]}" --tokens "$file"
printf 0123456789abcdef >"$file"
refused 1 "is too short: --context 8 needs at least 17 tokens" "${flags[@]}" --text "$file" --distribute mirror --replicas 2
printf g >>"$file"
alone "${flags[@]}" --text "$file" --tokens "$scratch/tokens"
expect_equal "the size of the token file" "$(wc -c <"$scratch/tokens")" $((1024 + 2 * 17))

refused 1 "exists, and is not the tokens of" "${flags[@]}" --text "$file" --tokens "$file"
expect_equal "the text" "$(<"$file")" 0123456789abcdefg
refused 1 "exists, and is not the tokens of" "${flags[@]}" --text "$short" --tokens "$scratch/tokens"
refused 1 "cannot write \"$scratch/no/tokens\"" "${flags[@]}" --text "$short" --tokens "$scratch/no/tokens"
refused 1 "is not a token file of this format" "${flags[@]}" --tokens "$text"
refused 1 "the data has the token 56, but --vocabulary is 50" "${flags[@]}" --tokens "$scratch/tokens" --vocabulary 50
refused 1 "is too short: --context 64" --tokens "$scratch/tokens"
truncate -s -2 "$scratch/tokens"
refused 1 "its header counts 17 tokens, but 32 bytes follow" "${flags[@]}" --tokens "$scratch/tokens"

refused 1 "$text" "${flags[@]}" --text "$short" --init-from "$text"
refused 1 "$text" "${flags[@]}" --text "$short" --tensorboard "$text"
alone "${flags[@]}" --text "$short" --checkpoint "$scratch/saved"
refused 1 head.bias "${flags[@]}" --text "$short" --checkpoint "$scratch/saved" --vocabulary 300
