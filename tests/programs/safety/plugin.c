void plugin_work(void) {}
