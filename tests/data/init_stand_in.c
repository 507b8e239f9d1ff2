// A driver that only says that it has a GPU.
int cuInit(unsigned flags) { return 0; }
