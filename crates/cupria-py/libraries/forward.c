// A library with NVIDIA's name and symbols, each of which jumps to its function in libcupria_cpu.so.
// EXPORTS names the list of symbols, and API is their `cupria_sys::cpu_device::Api`.

void *cupria_cpu_export(int api, const char *name, int version, _Bool is_per_thread);

// A jump leaves the arguments alone, so it needs no signature.
#if defined(__x86_64__)
#define JUMP(slot) "jmp *" slot "(%rip)"
#elif defined(__aarch64__)
#define JUMP(slot) "adrp x16, " slot "\nldr x16, [x16, :lo12:" slot "]\nbr x16"
#else
#error "there is no jump for this processor"
#endif

#define EXPORT(symbol, name, version, is_per_thread) \
    __attribute__((used, visibility("hidden"))) void *to_##symbol; \
    __asm__(".pushsection .text\n.balign 4\n.globl " #symbol "\n.type " #symbol ", %function\n" \
            #symbol ":\n" JUMP("to_" #symbol) "\n.size " #symbol ", . - " #symbol "\n.popsection");
#include EXPORTS
#undef EXPORT

// The loader runs this before the constructors of any program or library that links this one.
__attribute__((constructor)) static void fill_slots(void) {
#define EXPORT(symbol, name, version, is_per_thread) \
    to_##symbol = cupria_cpu_export(API, #name, version, is_per_thread);
#include EXPORTS
}
