# Edits the arguments of zig's compiler for Windows.
for argument; do
    shift
    case "$argument" in
        # When it strips, the linker also folds equal functions, which takes minutes for code that is not optimised.
        -Wl,--strip-debug) ;;
        # cargo-zigbuild drops a list of exports that has this name, and Python would then not find the module.
        -Wl,*/list.def)
            cp "${argument#-Wl,}" "${argument#-Wl,}.def"
            set -- "$@" "${argument#-Wl,}.def" "$SOURCES/one_export.c"
            ;;
        *) set -- "$@" "$argument" ;;
    esac
done
