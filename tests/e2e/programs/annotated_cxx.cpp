// The same calls of gpushim.h, compiled as C++.
#include "annotated.c"
