/* Rust's standard library, and so uv and rattler, import ProcessPrng, which Wine 8 lacks. */
#include <windows.h>
#include <ntsecapi.h>

BOOL WINAPI ProcessPrng(BYTE *buffer, SIZE_T size) { return RtlGenRandom(buffer, size); }
