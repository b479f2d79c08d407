/* SPDX-License-Identifier: GPL-3.0-or-later */
/* Gives a real llama-server or Ollama runner the memory named in SIMGPU_MEMORY, if it is the one to load a model. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client.h"

static int loads_a_model(int argc, char **argv) {
    const char *program = basename(argv[0]);
    int llama = !strcmp(program, "llama-server");
    if (!llama && !(!strcmp(program, "ollama") && argc > 1 && !strcmp(argv[1], "runner"))) return 0;
    for (int n = 1; n < argc; n++)
        if (!strcmp(argv[n], "-m") || !strcmp(argv[n], "--model")) return 1;
    return llama && getenv("LLAMA_ARG_MODEL");
}

__attribute__((constructor)) static void take(int argc, char **argv) {
    const char *specs = getenv("SIMGPU_MEMORY");
    if (!specs || !loads_a_model(argc, argv)) return;
    const char *util = getenv("SIMGPU_UTIL") ?: "0", *drain = getenv("SIMGPU_DRAIN") ?: "0";
    if (sim_open(specs) || sim_ask("take", specs, getenv("SIMGPU_KIND") ?: "compute", util, drain)) {
        fprintf(stderr, "failed to load the model: %s", sim_text);
        _exit(1);
    }
}
