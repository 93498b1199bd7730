// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Reads a class's queue from the kernel's own qdisc, at this instant. Nothing is cached, so a qdisc
// that was replaced is never read. The functions that are not static are verified once each.
#pragma once

#include "kernel.h"

// Unnamed qdiscs all share one bucket: a leaf for each HTB class, or one for each ring.
#define MAX_BUCKET_WALK 1024

struct counts {
	__u64 sent;
	__u32 depth;
	// The interface has no queue, so it holds nothing and counts nothing.
	__u32 is_absent;
};

struct queue_state {
	struct counts counts;
	const struct queue *queue;
};

// Adds one qdisc's counters to `sum`.
__noinline int add_counts(__u64 qdisc, struct counts *sum)
{
	const struct Qdisc *view = VIEW(struct Qdisc, qdisc);
	__u32 depth = 0;

	if (!sum)
		return 0;
	if (!WORD_OF(struct Qdisc, qdisc, enqueue)) {
		sum->is_absent = true;
		return 0;
	}
	if (!(view->flags & TCQ_F_CPUSTATS)) {
		sum->depth += view->qstats.backlog;
		sum->sent += WORD_OF(struct Qdisc, qdisc, bstats);
		return 0;
	}
	__u64 queue_stats = WORD_OF(struct Qdisc, qdisc, cpu_qstats);
	__u64 byte_stats = WORD_OF(struct Qdisc, qdisc, cpu_bstats);
	for (__u32 cpu = 0; cpu < settings.cpus; cpu++) {
		__u64 shift = per_cpu_shift(cpu);

		depth += VIEW(struct gnet_stats_queue, queue_stats + shift)->backlog;
		sum->sent += WORD_AT(byte_stats + shift);
	}
	// One CPU's dequeue may be summed without another's enqueue.
	if ((__s32)depth > 0)
		sum->depth += depth;
	return 0;
}

static __always_inline __u64 ring_qdisc(__u64 device, __u32 ring)
{
	__u64 rings = WORD_OF(struct net_device, device, _tx);
	__u64 queue = rings + (__u64)ring * bpf_core_type_size(struct netdev_queue);

	return WORD_OF(struct netdev_queue, queue, qdisc_sleeping);
}

__noinline int find_child(__u64 device, __u32 handle, __u32 parent, __u64 *found)
{
	__u64 bucket = (handle * GOLDEN_RATIO_32) >> (32 - QDISC_HASH_BITS);
	__u64 link = WORD_OF(struct net_device, device + bucket * sizeof(void *), qdisc_hash);

	for (int step = 0; step < MAX_BUCKET_WALK && link && found; step++) {
		__u64 qdisc = link - bpf_core_field_offset(struct Qdisc, hash);
		const struct Qdisc *view = VIEW(struct Qdisc, qdisc);

		if (view->handle == handle && view->parent == parent) {
			*found = qdisc;
			break;
		}
		link = WORD_AT(link);
	}
	return 0;
}

// Gives false if the qdisc that the daemon described is no longer there.
__noinline int read_queue(__u64 device, const struct queue *queue, struct counts *counts)
{
	__u64 root = WORD_OF(struct net_device, device, qdisc);
	bool has_rings = VIEW(struct Qdisc, root)->flags & TCQ_F_MQROOT;
	__u64 qdisc = 0;

	if (!queue || !counts)
		return false;
	if (queue->place == PLACE_CHILD)
		find_child(device, queue->handle, queue->parent, &qdisc);
	else if (queue->place == PLACE_ROOT && !has_rings)
		qdisc = root;
	else if (queue->place == PLACE_RING && has_rings &&
		 queue->handle < VIEW(struct net_device, device)->real_num_tx_queues)
		qdisc = ring_qdisc(device, queue->handle);
	if (!qdisc)
		return false;
	*counts = (struct counts){};
	add_counts(qdisc, counts);
	return true;
}

// What the interface has sent over all classes. A multi-queue root keeps no counters of its own.
__noinline int read_link(__u64 device, struct counts *sum)
{
	__u64 root = WORD_OF(struct net_device, device, qdisc);
	__u32 rings = VIEW(struct net_device, device)->real_num_tx_queues;

	if (!(VIEW(struct Qdisc, root)->flags & TCQ_F_MQROOT))
		return add_counts(root, sum);
	for (__u32 ring = 0; ring < rings && ring < MAX_QUEUES; ring++)
		add_counts(ring_qdisc(device, ring), sum);
	return 0;
}

struct search {
	__u64 device;
	const struct interface *interface;
	__u32 first;
	__u32 deepest;
	struct counts counts;
};

static long consider_queue(__u32 offset, struct search *search)
{
	__u32 index = (search->first + offset) % MAX_QUEUES;
	struct counts counts = {};

	if (read_queue(search->device, &search->interface->queues[index], &counts) &&
	    (search->deepest == UNAVAILABLE || counts.depth > search->counts.depth)) {
		search->deepest = index;
		search->counts = counts;
	}
	return 0;
}

// The deepest of the queues that `dscp` may use. `queue` is NULL if none could be read.
static __always_inline struct queue_state read_class(__u64 device,
						     const struct interface *interface, __u8 dscp)
{
	const struct traffic_class *class = &interface->classes[dscp % DSCP_COUNT];
	struct search search = {device, interface, class->first, UNAVAILABLE, {}};

	if (class->count == 1)
		consider_queue(0, &search);
	else
		bpf_loop(class->count, consider_queue, &search, 0);
	if (search.deepest == UNAVAILABLE)
		return (struct queue_state){};
	return (struct queue_state){search.counts, &interface->queues[search.deepest % MAX_QUEUES]};
}

// Gives false if the delay is unknown.
static __always_inline bool queue_delay(const struct queue_state *state, __u64 *nanoseconds)
{
	__u64 rate = state->queue->service_rate;

	*nanoseconds = rate ? state->counts.depth * 1000000000ULL / rate : 0;
	return rate || !state->counts.depth;
}
