// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Reads a queue's counters from the kernel's own qdisc, at this instant. The functions that are not
// static are verified once each.
#pragma once

#include "kernel.h"

#define MAX_RINGS 1024

__noinline int add_counts_of_cpus(__u64 qdisc, struct counts *sum)
{
	__u32 depth = 0;

	if (!sum)
		return 0;
	__u64 queue_stats = WORD_OF(struct Qdisc, qdisc, cpu_qstats);
	__u64 byte_stats = WORD_OF(struct Qdisc, qdisc, cpu_bstats);
	for (__u32 cpu = 0; cpu < settings.cpus; cpu++) {
		__u64 shift = per_cpu_shift(cpu);
		const struct gnet_stats_queue *stats =
		    VIEW(struct gnet_stats_queue, queue_stats + shift);

		depth += stats->backlog;
		sum->drops += stats->drops;
		sum->sent += WORD_AT(byte_stats + shift);
		sum->packets += WORD_AT(byte_stats + shift + sizeof(__u64));
	}
	// One CPU's dequeue may be summed without another's enqueue.
	if ((__s32)depth > 0)
		sum->depth += depth;
	return 0;
}

// Adds one qdisc's counters to `sum`.
static __always_inline int add_counts(__u64 qdisc, struct counts *sum)
{
	const struct Qdisc *view = VIEW(struct Qdisc, qdisc);

	if (!WORD_OF(struct Qdisc, qdisc, enqueue)) {
		sum->is_absent = true;
		return 0;
	}
	if (!(view->flags & TCQ_F_CPUSTATS)) {
		__u64 bytes = FIELD_AT(struct Qdisc, qdisc, bstats);

		sum->depth += view->qstats.backlog;
		sum->drops += view->qstats.drops;
		sum->sent += WORD_AT(bytes);
		sum->packets += WORD_AT(bytes + sizeof(__u64));
		return 0;
	}
	return add_counts_of_cpus(qdisc, sum);
}

__noinline int add_ring_counts(__u64 ring, struct counts *sum)
{
	return sum ? add_counts(WORD_OF(struct netdev_queue, ring, qdisc_sleeping), sum) : 0;
}

static __always_inline __u64 ring_at(__u64 device, __u32 ring)
{
	return WORD_OF(struct net_device, device, _tx) +
	       (__u64)ring * bpf_core_type_size(struct netdev_queue);
}

static __always_inline bool has_rings(__u64 device)
{
	return VIEW(struct Qdisc, WORD_OF(struct net_device, device, qdisc))->flags & TCQ_F_MQROOT;
}

static __always_inline __u64 device_under(__u64 qdisc)
{
	return WORD_OF(struct netdev_queue, WORD_OF(struct Qdisc, qdisc, dev_queue), dev);
}

// A qdisc that has been replaced is no longer in its interface's table, nor at its root.
static __always_inline bool is_in_place(const struct queue *queue)
{
	__u64 qdisc = queue->address;
	__u64 entry = FIELD_AT(struct Qdisc, qdisc, hash);
	const struct Qdisc *view = VIEW(struct Qdisc, qdisc);

	if (view->handle != queue->handle || view->parent != queue->parent)
		return false;
	if (queue->parent == UNAVAILABLE)
		return WORD_OF(struct net_device, device_under(qdisc), qdisc) == qdisc;
	return WORD_AT(WORD_OF(struct hlist_node, entry, pprev)) == entry;
}

// A multi-queue root keeps no counters of its own.
static __always_inline int add_link_counts(__u64 device, struct counts *sum)
{
	__u32 rings = VIEW(struct net_device, device)->real_num_tx_queues;

	if (!has_rings(device))
		return add_counts(WORD_OF(struct net_device, device, qdisc), sum);
	for (__u32 ring = 0; ring < rings && ring < MAX_RINGS; ring++)
		add_ring_counts(ring_at(device, ring), sum);
	return 0;
}

// Gives false if what the daemon described is no longer there.
__noinline int read_queue(const struct queue *queue, struct counts *counts)
{
	if (!queue || !counts || !queue->address)
		return false;
	*counts = (struct counts){};
	if (queue->order == ORDER_LINK) {
		add_link_counts(queue->address, counts);
		return (__u32)VIEW(struct net_device, queue->address)->ifindex == queue->handle;
	}
	add_counts(queue->address, counts);
	return is_in_place(queue);
}

static __always_inline __u32 in_ring(__u64 ring)
{
	const struct netdev_queue *view = VIEW(struct netdev_queue, ring);
	__u32 completed = view->dql.num_completed;
	__s32 held = (__s32)(view->dql.num_queued - completed);

	return held > 0 ? held : 0;
}

__noinline int in_all_rings(__u64 device)
{
	__u32 rings = VIEW(struct net_device, device)->real_num_tx_queues;
	__u32 sum = 0;

	for (__u32 ring = 0; ring < rings && ring < MAX_RINGS; ring++)
		sum += in_ring(ring_at(device, ring));
	return (int)sum;
}

// The bytes that have left a qdisc, and that the driver has yet to send (BQL).
static __always_inline __u32 in_driver(__u64 qdisc)
{
	__u64 device = device_under(qdisc);

	if (!bpf_core_field_exists(struct netdev_queue, dql))
		return 0;
	if (VIEW(struct net_device, device)->real_num_tx_queues == 1 || has_rings(device))
		return in_ring(WORD_OF(struct Qdisc, qdisc, dev_queue));
	return in_all_rings(device);
}

// The part of a leaf's backlog that is queuing, without what netem's delay holds.
static __always_inline __u32 waiting_in(const struct queue *queue, __u32 backlog)
{
	__u32 held = queue->in_delay_line;

	return backlog > held && queue->order != ORDER_BYPASS ? backlog - held : 0;
}

// Gives false if the time is unknown.
static __always_inline bool time_to_send(const struct queue *queue, __u32 bytes, __u64 *nanoseconds)
{
	__u64 rate = queue->service_rate;

	*nanoseconds = rate ? bytes * SECONDS / rate : 0;
	return rate || !bytes;
}
