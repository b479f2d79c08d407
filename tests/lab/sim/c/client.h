/* SPDX-License-Identifier: GPL-3.0-or-later */
/* How everything in C talks to the ledger's daemon. The protocol is described in simdriver/daemon.py. */
#pragma once
#include <stdint.h>

#define RUN "/run/simgpu"
#define API __attribute__((visibility("default")))

enum { SIM_OK, SIM_BAD, SIM_FULL, SIM_NO_DEVICE, SIM_NO_DAEMON = 9, SIM_STICK = 255 };

/* The text of this thread's last reply, and the descriptor that came with it. */
extern __thread char *sim_text;
extern __thread int sim_fd;

/* Send a NULL-terminated list of words, and return the reply's code. */
int sim_askv(const char *const *words);
#define sim_ask(...) sim_askv((const char *const[]){__VA_ARGS__, NULL})

/* A number as a word, valid to the end of the enclosing block. */
char *sim_format(char *buffer, uint64_t number);
#define WORD(number) sim_format((char[24]){0}, number)

/* Open the nodes of DEVICE[,DEVICE...] for the life of the process. */
int sim_open(const char *devices);

/* Wait in the kernel, beyond the reach of SIGKILL, until the daemon lets go. */
void sim_stick(const char *seconds);
