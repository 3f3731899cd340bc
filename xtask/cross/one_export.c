// A DLL that names no export gets all of its symbols exported. Some crates of the codec are also built as such a DLL,
// which nothing loads, and without optimisation they have more symbols than a DLL can export.
__declspec(dllexport) int lancepack_one_export;
