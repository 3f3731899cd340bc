# Edits the arguments of zig's compiler for macOS. Apple's SDK may not be passed on, so each framework is stood in for
# by a file that gives only its path. macOS then looks the symbols up when it loads the program.
previous=
for argument; do
    if [ "$previous" = -framework ]; then
        frameworks="$(dirname "$0")/frameworks"
        mkdir -p "$frameworks/$argument.framework"
        cat > "$frameworks/$argument.framework/$argument.tbd.$$" <<END
--- !tapi-tbd
tbd-version: 4
targets: [ arm64-macos ]
install-name: /System/Library/Frameworks/$argument.framework/Versions/A/$argument
...
END
        mv "$frameworks/$argument.framework/$argument.tbd.$$" "$frameworks/$argument.framework/$argument.tbd"
    fi
    previous=$argument
done
[ -z "$frameworks" ] || set -- "$@" -F "$frameworks" -undefined dynamic_lookup
