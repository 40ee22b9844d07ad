// Calls escape.ispc.
int escape(int size);

int main(void) { return escape(1500) == 0; }
