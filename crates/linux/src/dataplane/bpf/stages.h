// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Sums the queues, or stages, that the monitored traffic meets in this router: an IFB's on ingress,
// the egress interface's, and those of the interfaces under that. A FIFO's delay is its backlog
// over its service rate. In a flow-queuing qdisc, the traffic's own packets are timed.
#pragma once

#include "search.h"
#include "stamp.h"

#define MAX_STAGES 6
#define FLAG_UNAVAILABLE 3
#define UTILIZATION_UNAVAILABLE 0xffff
// So short a backlog delays no flow enough to tell it from the others.
#define NEGLIGIBLE_DELAY MILLISECONDS
#define TIMING_LEASE (3 * SECONDS)
#define MAX_MISSES 16

struct stage {
	__u64 delay;
	struct counts counts;
	__u32 depth;
	__u32 congested;
	bool has_depth;
	bool has_delay;
};

// The stages together. Sums are UNAVAILABLE once a term is.
struct stages {
	__u64 now;
	__u64 traffic;
	__u64 delay;
	__u32 depth;
	__u32 drops;
	__u32 marks;
	__u32 congested;
	__u32 utilization;
	__u32 queue_id;
	// Of the stage that limits the traffic.
	__u32 limiting_leaf;
	__u32 limiting_link;
	__u32 capacity_kbps;
	__u64 limiting_delay;
	struct counts limiting_counts;
	// The watch that the traffic's packets come to first, of those under one another.
	__u32 top;
	__u8 class;
	bool has_delay;
	bool is_seeking;
	bool is_timing;
	bool lacks_utilization;
	bool queues_by_flow;
	struct stage stage;
};

static __always_inline __u32 sum_of(__u32 sum, __u32 term)
{
	return sum == UNAVAILABLE || term == UNAVAILABLE || sum + term < sum ? UNAVAILABLE
									     : sum + term;
}

// The traffic's own part of a backlog that several flows share.
static __always_inline void read_timing(const struct watch *watch, const struct queue *leaf,
					struct stage *stage)
{
	__u64 now = bpf_ktime_get_ns();
	const struct timing *timing = watch ? &watch->timing : NULL;
	bool is_waiting = timing && has_packets_waiting(timing, now);
	bool is_active = is_waiting || (timing && is_flowing(timing, now));

	if (timing && (is_active ? timing->left_at : timing->lone_left_at) + WAIT_LIFETIME > now &&
	    leaf->is_timed) {
		__u32 own = is_waiting ? timing->entered - timing->left : 0;
		__u64 wait = is_active ? timing->wait : timing->lone_wait;
		__u64 held = 0;

		time_to_send(leaf, leaf->in_delay_line, &held);
		stage->depth = own < stage->depth ? own : stage->depth;
		stage->delay = wait > held ? wait - held : 0;
		stage->has_delay = true;
	} else if (!stage->has_delay ||
		   (stage->delay > NEGLIGIBLE_DELAY && stage->depth > NEGLIGIBLE_BYTES)) {
		stage->has_depth = false;
		stage->has_delay = false;
	}
}

// While other leaves have a backlog, even the first packet waits for its turn. Nor does a leaf that
// is nearly empty show the rate that the scheduler would give it, so its timed waits count instead.
static __always_inline void add_turn(const struct timing *timing, const struct queue *link,
				     struct stage *stage)
{
	__u64 now = bpf_ktime_get_ns();
	struct counts all = {};

	if (timing->lone_left_at + WAIT_LIFETIME <= now || !read_queue(link, &all) ||
	    all.depth <= stage->counts.depth)
		return;
	if (stage->depth <= NEGLIGIBLE_BYTES) {
		bool is_active = has_packets_waiting(timing, now) || is_flowing(timing, now);

		stage->delay = is_active ? timing->wait : timing->lone_wait;
		stage->has_delay = true;
	} else if (stage->delay < timing->lone_wait) {
		stage->delay = timing->lone_wait;
	}
}

// Only the link's backlog has the packet that a shaper has taken out of its leaf. Where other
// leaves hold more, the wait for a turn is timed.
static __always_inline __u32 in_shaper(const struct queue *link, __u32 own)
{
	struct counts all = {};

	if (!read_queue(link, &all) || all.depth < own)
		return 0;
	return all.depth - own <= NEGLIGIBLE_BYTES ? all.depth - own : 0;
}

// Fills in `stage`, and gives false if the leaf has gone.
__noinline int read_leaf(struct queue *leaf, const struct queue *link, __u32 watch,
			 struct stage *stage)
{
	__u64 in_ring = 0;

	if (!leaf || !link || !stage || !read_queue(leaf, &stage->counts))
		return false;
	if (!leaf->was_read)
		leaf->was_read = true;
	stage->depth = waiting_in(leaf, stage->counts.depth);
	if (leaf->is_peeked && stage->depth && leaf->order == ORDER_ARRIVAL)
		stage->depth += in_shaper(link, stage->counts.depth);
	stage->has_depth = true;
	stage->has_delay = time_to_send(leaf, stage->depth, &stage->delay);
	bool is_shared = leaf->order == ORDER_SCHEDULED || leaf->order == ORDER_HIDDEN;
	if (is_shared && (stage->depth || (leaf->is_timed && watch != NO_ENTRY &&
					   is_flowing(&WATCH(watch)->timing, bpf_ktime_get_ns()))))
		read_timing(watch == NO_ENTRY ? NULL : WATCH(watch), leaf, stage);
	else if (leaf->is_timed && watch != NO_ENTRY && !leaf->in_delay_line)
		add_turn(&WATCH(watch)->timing, link, stage);

	// The FIFO backlog that would cause the same delay.
	__u64 length =
	    is_shared ? stage->delay / 1000 * leaf->service_rate / 1000000 : stage->depth;
	__u32 held = stage->counts.is_absent ? 0 : in_driver(leaf->address);
	if (held) {
		stage->depth += held;
		length += held;
		stage->has_delay &= time_to_send(link, held, &in_ring);
		stage->delay += in_ring;
	}
	if (leaf->is_dropping)
		stage->congested = true;
	else if (!stage->has_depth || (length && leaf->congested_above == UNAVAILABLE))
		stage->congested = FLAG_UNAVAILABLE;
	else
		stage->congested = length > leaf->congested_above;
	return true;
}

// Without a leaf, only an interface that holds nothing at all says what the traffic meets.
static __always_inline void read_without_leaf(struct queue *link, struct stage *stage)
{
	bool is_empty = link && read_queue(link, &stage->counts) && !stage->counts.depth;

	*stage = (struct stage){.has_depth = is_empty, .has_delay = is_empty};
	stage->congested = is_empty && !link->is_dropping ? false : FLAG_UNAVAILABLE;
}

// Adds `stage` to the sums. `leaf` is NULL if it is not known.
__noinline int add_stage(struct stages *all, const struct queue *leaf)
{
	if (!all)
		return 0;
	const struct stage *stage = &all->stage;
	all->lacks_utilization |=
	    !leaf || (leaf->utilization == UTILIZATION_UNAVAILABLE && !stage->counts.is_absent &&
		      leaf->capacity_kbps != UNAVAILABLE);
	all->delay += stage->delay;
	all->has_delay &= stage->has_delay;
	all->depth = sum_of(all->depth, stage->has_depth ? stage->depth : UNAVAILABLE);
	if (!leaf)
		all->queue_id = UNAVAILABLE;
	all->drops = sum_of(all->drops, leaf ? leaf->drops_per_second : UNAVAILABLE);
	all->marks = sum_of(all->marks, leaf ? leaf->marks_per_second : UNAVAILABLE);
	if (all->congested != true && stage->congested)
		all->congested = stage->congested;
	if (leaf && leaf->utilization != UTILIZATION_UNAVAILABLE &&
	    (all->utilization == UTILIZATION_UNAVAILABLE || leaf->utilization > all->utilization))
		all->utilization = leaf->utilization;
	return 0;
}

// A congested stage limits the traffic, and else the slowest does.
static __always_inline void weigh_stage(struct stages *all, const struct queue *leaf, __u32 index,
					__u32 link)
{
	__u64 delay = all->stage.congested == true ? all->stage.delay + 1 : 0;

	if (all->limiting_leaf && delay <= all->limiting_delay &&
	    (all->limiting_delay || leaf->capacity_kbps >= all->capacity_kbps))
		return;
	all->limiting_leaf = index;
	all->limiting_link = link;
	all->limiting_delay = delay;
	all->queues_by_flow = leaf->order == ORDER_SCHEDULED;
	all->limiting_counts = all->stage.counts;
	all->capacity_kbps = leaf->capacity_kbps;
}

// The rings of one link are no queues of their own, since flows meet them by chance.
static __always_inline bool is_ring(const struct queue *leaf)
{
	__u64 device = device_under(leaf->address);
	__u64 root = WORD_OF(struct net_device, device, qdisc);

	return has_rings(device) && VIEW(struct Qdisc, root)->handle >> 16 == leaf->parent >> 16;
}

// Adds one interface's stage, and gives the ifindex of the next, or 0.
__noinline int read_stage(struct stages *all, const struct interface *interface, __u32 ifindex)
{
	if (!all)
		return 0;
	if (!interface) {
		read_without_leaf(NULL, &all->stage);
		return add_stage(all, NULL);
	}
	__u32 watched =
	    all->traffic ? find_watch(all->traffic, ifindex, false, all->now) : NO_ENTRY;
	struct watch *watch = watched == NO_ENTRY ? NULL : WATCH(watched);
	__u32 named = interface->named[within(all->class, DSCP_COUNT)];
	__u32 index = named ? named : leaf_of(watch, interface);
	__u32 lower = watch ? watch->lower : 0;
	struct queue *leaf = index ? queue_at(index) : NULL;
	struct queue *link = queue_at(interface->link);
	if (watch)
		watch->used_at = all->now;
	if (all->top == NO_ENTRY)
		all->top = watched;
	if (!all->limiting_link)
		all->limiting_link = interface->link;

	if (!leaf || !read_leaf(leaf, link, watched, &all->stage)) {
		read_without_leaf(named ? NULL : link, &all->stage);
		add_stage(all, NULL);
		all->is_seeking |= !named;
		if (all->top != NO_ENTRY && !named)
			WATCH(all->top)->due = 0;
		return (int)lower;
	}
	if (leaf->is_timed && all->top != NO_ENTRY) {
		WATCH(all->top)->timed_until = all->now + TIMING_LEASE;
		all->is_timing = true;
		all->is_seeking |= !all->stage.has_delay;
	}
	bool has_own_queue = !interface->is_stacked || !all->stage.counts.is_absent;
	if (has_own_queue || leaf->capacity_kbps != UNAVAILABLE) {
		add_stage(all, leaf);
		weigh_stage(all, leaf, index, interface->link);
		if (all->queue_id != UNAVAILABLE && interface->leaves > 1 && !is_ring(leaf))
			all->queue_id += leaf->parent;
	}
	if (!has_own_queue && !lower) {
		// Its queue is elsewhere, and no packet has yet been seen to get there.
		read_without_leaf(NULL, &all->stage);
		add_stage(all, NULL);
		all->is_seeking = true;
	}
	return (int)lower;
}

static __always_inline int read_stack(struct stages *all, __u32 ifindex)
{
	all->top = NO_ENTRY;
	for (int stage = 0; stage < MAX_STAGES && ifindex; stage++)
		ifindex = read_stage(all, interface_of(ifindex), ifindex);
	return 0;
}

// For a reply that arrives on `ifindex`. `index` is that of its probe's source, or NO_ENTRY.
static __always_inline int read_stages(struct stages *all, __u32 ifindex, __u32 index)
{
	if (!all)
		return 0;
	__u8 monitored = all->class;
	*all = (struct stages){.now = all->now, .class = monitored, .has_delay = true};
	all->utilization = UTILIZATION_UNAVAILABLE;
	all->capacity_kbps = UNAVAILABLE;
	if (index == NO_ENTRY)
		return read_stack(all, ifindex);

	struct source *source = SOURCE(index);
	all->traffic = mix(source->leaving.digest, source->flow | source->class);
	read_stack(all, ifindex);
	__u32 shaper = shaper_of(source, all->top == NO_ENTRY ? NULL : WATCH(all->top), all->now);
	if (shaper) {
		all->traffic = mix(source->arriving.digest, source->flow | monitored);
		read_stack(all, shaper);
	}
	source->leaf = all->limiting_leaf;
	source->link = all->limiting_link;
	if (!all->is_seeking)
		source->misses = 0;
	else if (source->misses < MAX_MISSES)
		source->misses++;
	if (all->is_seeking && source->misses < MAX_MISSES)
		source->copy_gap = SEEKING_GAP;
	else
		source->copy_gap = all->is_timing || all->is_seeking ? TIMING_GAP : RESTING_GAP;
	return 0;
}
