#!/bin/sh
# The baseline: what a user would write by hand. usage: by-hand.sh FOLDER COUNT [IMAGE]
# shellcheck disable=SC2016 # The inner script's variables are its own.
set -eu
export folder="$1" image="${3:-}"
seq 0 $(($2 - 1)) | xargs -P 2 -n 1 sh -ec '
    node=n$0 tree=$folder/n$0
    git worktree add --quiet -b "by-hand/$node" "$tree" main
    cd "$tree"
    mkdir -p out && echo "$node" > "out/$node"
    if [ -n "$image" ]; then
        docker run --rm --network none -v "$tree:/view" -w /view "$image" /bin/sh -c "test -s out/$node"
    else
        bwrap --unshare-all --ro-bind / / --tmpfs /tmp --bind "$tree" /tmp/view --chdir /tmp/view /bin/sh -c "test -s out/$node"
    fi
    git add --all
    git commit --quiet --message "$node"
'
git switch --quiet --create by-hand/all
git for-each-ref --format '%(refname)' 'refs/heads/by-hand/n*' | xargs git merge --quiet --no-edit > /dev/null
