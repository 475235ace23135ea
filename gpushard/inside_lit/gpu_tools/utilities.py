"""Programs that are harmless until seen on a GPU. Most end too soon to be watched."""

LLVM_UTILITIES = frozenset({"count", "FileCheck", "filecheck", "split-file"})
UTILITIES = LLVM_UTILITIES.union(
    """: [ @echo basename cat cd chmod cmp cp cut diff dirname echo export false grep head ln ls
    mkdir mv od popd printf pushd pwd rm rmdir sed seq sleep sort tail tee test touch tr true umask
    uniq wc""".split()  # noqa: SIM905
)
