/* Clients that each make small requests in a process of their own. */
#pragma once

#include "harness.h"

/* Set `count`, and zero the rest. */
typedef struct process_crowd {
  int count, requests;
  pid_t members[32];
  int sockets[32]; /* a number of requests goes to each member, and comes back when they are made */
} process_crowd;

void open_process_crowd(process_crowd *crowd, const char *address, int requests);
void run_process_crowd(void *context);
void close_process_crowd(process_crowd *crowd);

/* This program, with this option and an address, is a member. */
#define CROWD_MEMBER "--crowd-member"
int run_crowd_member(const char *address);
