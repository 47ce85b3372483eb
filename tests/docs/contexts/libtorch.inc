// needs: libtorch
// block: libtorch
