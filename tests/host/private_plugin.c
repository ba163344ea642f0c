// A plugin that finds its own libibverbs beside itself, and uses it as soon as it is loaded.
void private_verbs_probe(void);

__attribute__((constructor)) static void start(void) { private_verbs_probe(); }
