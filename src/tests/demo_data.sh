#!/usr/bin/env bash
# Usage: demo_data.sh DEMO WRITE_IDX good|bad
# Runs the demo on IDX files that are written here: sound ones, or each kind of bad one.
set -eu

demo=$1
write_idx=$2
expect=$(cd "$(dirname "$0")" && pwd)/expect.sh
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
mkdir good
(cd good && "$write_idx")

images=train-images-idx3-ubyte
labels=train-labels-idx1-ubyte

if [[ $3 == good ]]; then
  gzip good/$images good/t10k-labels-idx1-ubyte
  bash "$expect" 0 '2000 training and 300 test images from good' 'Accuracy +(9[0-9]|100)\.' \
    'all 3000 are identical' -- "$demo" good --steps 40 --output model.slift
  test -s model.slift
  exit
fi

refused() {
  bash "$expect" 1 "^error: .*$1" -- "$demo" "$2" --steps 1 --output model.slift
}

# Usage: CONTENT | refused_file NAME PATTERN
refused_file() {
  rm -rf bad
  cp -R good bad
  rm "bad/${1%.gz}"
  cat >"bad/$1"
  refused "'bad/$1'.* $2" bad
}

refused "'absent' is not a folder" absent
mkdir empty
refused "'empty' has neither $images nor $images.gz" empty

gzip -c good/$images >whole.gz
head -c 1000 whole.gz | refused_file $images.gz 'gzip stream is cut short'
{ head -c $(($(wc -c <whole.gz) - 8)) whole.gz && printf 'checksum'; } |
  refused_file $images.gz 'gzip stream is damaged'
head -c 6 good/$images | refused_file $images 'expected 4 bytes of header, found 2'
head -c 116 good/$images | refused_file $images 'expected 1568000 bytes of data, found 100'
{ cat good/$labels && echo; } | refused_file $labels 'more than the 2000 values'
refused_file $images 'not a 3-dimensional IDX file' <good/$labels
printf '\0\0\10\3%s' zzzzzzzzzzzz | refused_file $images 'impossibly large'
printf '\0\0\10\3\0\0\0\1\0\0\0\1\0\0\0\2ab' | refused_file $images 'images of 1 by 2 pixels'
printf '\0\0\10\3\0\0\0\0\0\0\0\34\0\0\0\34' | refused_file $images 'has no images'
refused_file $labels '300 labels for 2000 images' <good/t10k-labels-idx1-ubyte
{ head -c 2007 good/$labels && printf '\12'; } | refused_file $labels 'has the label 10'
