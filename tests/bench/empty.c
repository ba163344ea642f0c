// The least that a preloaded library can cost.
int bench_empty(void) { return 0; }
