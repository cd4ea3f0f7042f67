/* The form of a demangled name that frames carry; symbols.h has the forms that reports use. */
#pragma once

/* "ns::fill<float, 2>": no return type and no parameters. The caller frees it. */
char *name_without_parameters(const char *mangled);
