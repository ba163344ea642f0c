// A library for the puppet to find.
int plugin_version(void) { return 1; }
