#!/bin/sh
# Stands for lsmod under `rukh run`: rocminfo 5.2 looks for the driver in what it prints.
echo 'Module                  Size  Used by'
echo 'amdgpu                     0  0'
[ ! -r /proc/modules ] || while read -r name size count users _; do
  [ "$name" = amdgpu ] || printf '%-19s %8s  %s %s\n' "$name" "$size" "$count" "${users%[,-]}"
done < /proc/modules
