namespace once {
// block: rebuilding-quickly
}

namespace often {
// block: rebuilding-quickly 2
}
