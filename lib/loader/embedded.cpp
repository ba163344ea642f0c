#include "loader/embedded.h"

asm(".pushsection .rodata\n"
    ".balign 8\n"
    "rdmacg_programs_begin: .incbin \"" PROGRAMS
    "\"\n"
    "rdmacg_programs_end:\n"
    ".popsection");

extern "C" [[gnu::visibility("hidden")]] const char rdmacg_programs_begin[];
extern "C" [[gnu::visibility("hidden")]] const char rdmacg_programs_end[];

namespace rdmacg::loader {

std::string_view embedded_programs() { return {&rdmacg_programs_begin[0], &rdmacg_programs_end[0]}; }

}  // namespace rdmacg::loader
