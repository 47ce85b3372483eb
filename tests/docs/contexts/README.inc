Examples load();

// block: lockstep
