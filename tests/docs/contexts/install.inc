namespace once {
// block: a-trainer-in-a-file-of-its-own
}

namespace often {
// block: a-trainer-in-a-file-of-its-own 2
}
