/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The few kernel types that the programs use. CO-RE finds the fields in the running kernel. */
#pragma once

#include <linux/bpf.h>
#include <stdbool.h>

#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>

#define RELOCATED __attribute__((preserve_access_index))

struct ns_common {
	unsigned int inum;
} RELOCATED;

struct pid_namespace {
	struct ns_common ns;
} RELOCATED;

struct upid {
	int nr;
	struct pid_namespace *ns;
} RELOCATED;

struct pid {
	unsigned int level;
	struct upid numbers[1];
} RELOCATED;

#if defined(__TARGET_ARCH_x86)
#include "registers_x86_64.h"
#elif defined(__TARGET_ARCH_arm64)
#include "registers_arm64.h"
#else
#error "profbpf supports x86-64 and arm64"
#endif

struct cfs_rq {
	int throttle_count;
} RELOCATED;

struct sched_entity {
	struct cfs_rq *cfs_rq;
} RELOCATED;

struct task_struct {
	unsigned int __state; /* NOLINT: the kernel's name */
	struct sched_entity se;
	unsigned in_iowait : 1;
	int pid;
	struct task_struct *group_leader, *real_parent;
	struct pid *thread_pid;
	char comm[16];
	struct thread_struct thread;
} RELOCATED;
