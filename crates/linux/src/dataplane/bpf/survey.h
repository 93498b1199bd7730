// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What the daemon has the kernel do for it, by running a program: find the qdiscs of an interface,
// and copy the counters of some queues to where it can read them.
#pragma once

#include "queue.h"
#include "watch.h"

#define PLACE_BITS 16

struct walk {
	__u64 device;
	__u64 entry;
	__u32 bucket;
	__u32 first;
	__u32 leaves;
};

// Gives a qdisc's address to the leaf that stands for it, if one does.
__noinline int place_qdisc(__u64 qdisc, __u32 first, __u32 leaves)
{
	const struct Qdisc *view = VIEW(struct Qdisc, qdisc);
	__u32 parent = view->parent;
	__u32 below = 0;

	for (int bit = PLACE_BITS - 1; bit >= 0; bit--) {
		__u32 next = below | 1U << bit;
		const struct queue *queue = queue_at(first + next);
		// Without a branch, of which the verifier would follow every combination.
		__u64 is_within = ((__u64)next - leaves) >> 63;
		__u64 is_after = queue ? ((__u64)parent - queue->parent) >> 63 : 1;

		barrier_var(is_within);
		barrier_var(is_after);
		below |= (is_within & ~is_after & 1) << bit;
	}
	struct queue *queue = queue_at(first + below);
	if (queue && queue->parent == parent && queue->handle == view->handle)
		queue->address = qdisc;
	return 0;
}

static long walk_qdiscs(__u32 step __attribute__((unused)), struct walk *walk)
{
	if (walk->entry) {
		place_qdisc(walk->entry - bpf_core_field_offset(struct Qdisc, hash), walk->first,
			    walk->leaves);
		walk->entry = WORD_AT(walk->entry);
		return 0;
	}
	__u64 bucket = walk->bucket;
	walk->bucket = bucket + 1;
	walk->entry =
	    WORD_OF(struct net_device, walk->device + bucket * sizeof(void *), qdisc_hash);
	return bucket >= QDISC_BUCKETS;
}

// Runs as if on the interface. Its index in `queues` and its number of leaves are in `cb`.
SEC("tc")
int falcon_locate(struct __sk_buff *skb)
{
	struct walk walk = {
	    .device = device_of(skb), .first = skb->cb[0] + 1, .leaves = skb->cb[1]};
	struct queue *link = queue_at(skb->cb[0]);

	if (!link)
		return 0;
	link->address = walk.device;
	place_qdisc(WORD_OF(struct net_device, walk.device, qdisc), walk.first, walk.leaves);
	bpf_loop(4 * MAX_QUEUES, walk_qdiscs, &walk, 0);
	return 0;
}

__noinline int sample_queue(struct __sk_buff *skb, __u32 entry)
{
	__u32 index;

	if (LOAD(skb, sizeof(struct ethernet) + sizeof(index) * entry, &index))
		return 1;
	struct queue *queue = queue_at(index);
	if (queue && !read_queue(queue, &queue->sampled))
		queue->sampled.is_absent = true;
	return 0;
}

static long sample_next(__u32 index, struct __sk_buff **skb)
{
	return sample_queue(*skb, index) ? 1 : 0;
}

// The frame's payload lists the places.
SEC("tc")
int falcon_sample(struct __sk_buff *skb)
{
	relax_attention();
	bpf_loop(MAX_QUEUES, sample_next, &skb, 0);
	return 0;
}
