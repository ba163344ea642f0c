// A library for the workload to find.
int plugin_version(void) { return 1; }
