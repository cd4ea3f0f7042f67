/* Relocates a cubin, and finds its lines with libdw, so that the reader's own parser is checked against
 * another. */
#include "cubin.h"
#include "symbols/symbols.h"

#include <err.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

static const uint64_t load_address = 0x7f1200000000;

static Elf64_Ehdr *header(const struct cubin *cubin)
{
    return (Elf64_Ehdr *)cubin->image;
}

static Elf64_Shdr *section(const struct cubin *cubin, size_t index)
{
    return (Elf64_Shdr *)(cubin->image + header(cubin)->e_shoff) + index;
}

static void *contents(const struct cubin *cubin, size_t index)
{
    return cubin->image + section(cubin, index)->sh_offset;
}

static size_t section_named(const struct cubin *cubin, const char *name)
{
    const char *names = contents(cubin, header(cubin)->e_shstrndx);
    for (size_t i = 1; i < header(cubin)->e_shnum; i++)
        if (strcmp(names + section(cubin, i)->sh_name, name) == 0)
            return i;
    return 0;
}

static Elf64_Sym *symbols(const struct cubin *cubin, size_t *count)
{
    size_t table = section_named(cubin, ".symtab");
    *count = section(cubin, table)->sh_size / sizeof(Elf64_Sym);
    return contents(cubin, table);
}

static const Elf64_Sym *function_named(const struct cubin *cubin, const char *wanted)
{
    const char *names = contents(cubin, section_named(cubin, ".strtab"));
    size_t count;
    const Elf64_Sym *all = symbols(cubin, &count);
    for (const Elf64_Sym *symbol = all; symbol < all + count; symbol++) {
        char *shortened = name_shortened(names + symbol->st_name);
        bool same = strcmp(names + symbol->st_name, wanted) == 0 || strcmp(shortened, wanted) == 0;
        free(shortened);
        if (same && ELF64_ST_TYPE(symbol->st_info) == STT_FUNC && symbol->st_size)
            return symbol;
    }
    return NULL;
}

uint64_t cubin_function(const struct cubin *cubin, const char *name)
{
    const Elf64_Sym *symbol = function_named(cubin, name);
    return symbol ? symbol->st_value : 0;
}

/* As under lazy loading, the other kernels stay at address 0. */
static void place_code(struct cubin *cubin, const Elf64_Sym *kernel)
{
    enum { SYMBOL_IS_KERNEL = 0x10 };
    size_t count;
    Elf64_Sym *all = symbols(cubin, &count);
    for (size_t i = 1; i < header(cubin)->e_shnum; i++)
        if (section(cubin, i)->sh_flags & SHF_EXECINSTR)
            section(cubin, i)->sh_addr = load_address + section(cubin, i)->sh_offset;
    for (Elf64_Sym *symbol = all; symbol < all + count; symbol++)
        if (ELF64_ST_TYPE(symbol->st_info) == STT_FUNC && (symbol->st_other & SYMBOL_IS_KERNEL) &&
            symbol != kernel)
            section(cubin, symbol->st_shndx)->sh_addr = 0;
    for (Elf64_Sym *symbol = all; symbol < all + count; symbol++)
        if (symbol->st_shndx < header(cubin)->e_shnum)
            symbol->st_value += section(cubin, symbol->st_shndx)->sh_addr;
}

static void relocate_lines(struct cubin *cubin, size_t lines)
{
    enum { RELOCATION_ADDRESS = 2 };
    size_t count;
    const Elf64_Sym *all = symbols(cubin, &count);
    for (size_t i = 1; i < header(cubin)->e_shnum; i++) {
        const Elf64_Shdr *table = section(cubin, i);
        if ((table->sh_type != SHT_REL && table->sh_type != SHT_RELA) || table->sh_info != lines)
            continue;
        for (size_t offset = 0; offset < table->sh_size; offset += table->sh_entsize) {
            Elf64_Rela entry = {0};
            memcpy(&entry, (char *)contents(cubin, i) + offset, table->sh_entsize);
            uint64_t address = all[ELF64_R_SYM(entry.r_info)].st_value + entry.r_addend;
            if (ELF64_R_TYPE(entry.r_info) == RELOCATION_ADDRESS)
                memcpy((char *)contents(cubin, lines) + entry.r_offset, &address, sizeof address);
        }
    }
}

void cubin_load(struct cubin *cubin, const char *path, const char *kernel)
{
    struct stat status;
    int descriptor = open(path, O_RDONLY);
    if (descriptor < 0 || fstat(descriptor, &status) != 0)
        err(1, "%s", path);
    *cubin = (struct cubin){
        .image = mmap(NULL, status.st_size, PROT_READ | PROT_WRITE, MAP_PRIVATE, descriptor, 0),
        .size = status.st_size};
    close(descriptor);
    if (cubin->image == MAP_FAILED || header(cubin)->e_machine != EM_CUDA)
        errx(1, "%s is not a cubin", path);
    const Elf64_Sym *symbol = function_named(cubin, kernel);
    if (!symbol)
        errx(1, "%s has no kernel %s", path, kernel);
    place_code(cubin, symbol);
    cubin->entry = symbol->st_value;
    cubin->code = (struct sass){contents(cubin, symbol->st_shndx),
                                section(cubin, symbol->st_shndx)->sh_size / SASS_INSTRUCTION_SIZE,
                                sass_architecture(header(cubin))};

    size_t lines = section_named(cubin, ".debug_line");
    if (!lines)
        return;
    relocate_lines(cubin, lines);
    elf_version(EV_CURRENT);
    cubin->elf = elf_memory((char *)cubin->image, cubin->size);
    cubin->dwarf = dwarf_begin_elf(cubin->elf, DWARF_C_READ, NULL);
    Dwarf_Off next;
    Dwarf_CU *unit = NULL;
    if (dwarf_next_lines(cubin->dwarf, 0, &next, &unit, NULL, NULL, &cubin->lines, &cubin->line_count) != 0)
        errx(1, "%s: %s", path, dwarf_errmsg(-1));
}

void cubin_free(struct cubin *cubin)
{
    dwarf_end(cubin->dwarf);
    elf_end(cubin->elf);
    munmap(cubin->image, cubin->size);
}

/* An inlined call's line has a row at the same address as the callee's. */
static bool is_on_line(const struct cubin *cubin, size_t index, int line)
{
    Dwarf_Addr latest = 0, address;
    bool found = line == 0;
    for (size_t i = 0; line && i < cubin->line_count; i++) {
        Dwarf_Line *row = dwarf_onesrcline(cubin->lines, i);
        int number;
        bool ends;
        if (dwarf_lineaddr(row, &address) != 0 || address > cubin->entry + index * SASS_INSTRUCTION_SIZE ||
            dwarf_lineno(row, &number) != 0 || dwarf_lineendsequence(row, &ends) != 0)
            break;
        found = (found && address == latest) ||
                (!ends && number == line && strstr(dwarf_linesrc(row, NULL, NULL), ".cu"));
        latest = address;
    }
    return found;
}

uint64_t cubin_instruction(const struct cubin *cubin, int line, const unsigned *opcodes)
{
    uint64_t first = 0;
    for (size_t i = 0; i < cubin->code.count; i++) {
        if (!is_on_line(cubin, i, line))
            continue;
        const uint8_t *bytes = cubin->code.code + i * SASS_INSTRUCTION_SIZE;
        uint64_t address = cubin->entry + i * SASS_INSTRUCTION_SIZE;
        for (const unsigned *opcode = opcodes; *opcode; opcode++)
            if ((bytes[0] | (bytes[1] & 1U) << 8) == *opcode)
                return address;
        first = first ? first : address;
    }
    if (!first)
        errx(1, "the kernel has no code at line %d", line);
    return first;
}

struct sass_loop cubin_loop(const struct cubin *cubin, int line)
{
    size_t first = (cubin_instruction(cubin, line, (unsigned[]){0}) - cubin->entry) / SASS_INSTRUCTION_SIZE;
    for (size_t at = first, target; at < cubin->code.count; at++)
        if (sass_branch(&cubin->code, at, &target) && target < at)
            return (struct sass_loop){target, at};
    errx(1, "the kernel has no loop at line %d", line);
}
