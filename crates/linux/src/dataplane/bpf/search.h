// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Finds the leaf that a packet joins, knowing nothing of what classifies it.
//
// Each leaf's count of what has come to it is noted just before the packet is enqueued. Every
// packet passes an egress hook on its way to a queue, so at the next hook on the same CPU, that
// CPU has enqueued nothing else. A leaf whose count has not changed is ruled out. Other CPUs may
// have added to other leaves, and the next packet then decides among those that remain.
#pragma once

#include "queue.h"
#include "watch.h"

#define RECHECK_GAP (200 * MILLISECONDS)
#define SHORT_RECHECK_GAP (20 * MILLISECONDS)
#define MAX_CONFIDENCE 4
#define NEGLIGIBLE_BYTES 3028
// Long enough for a flow with a small part of its hosts' packets to be sampled again.
#define JOINING_MEMORY (3 * SECONDS)
// By then the packet is in its queue, and another CPU may end the search.
#define ENQUEUE_TIME 30000
// A search of more leaves than this is followed by a rest of so many times its length.
#define FEW_LEAVES 64
#define REST_FACTOR 40
#define MAX_REST (100 * MILLISECONDS)

enum search_state { SEARCH_FREE, SEARCH_BUSY, SEARCH_PENDING };

// One at a time.
static struct {
	__u64 state;
	__u64 watch_id;
	__u64 began;
	__u64 noted;
	__u64 rest_until;
	__u32 cpu;
	__u32 watch;
	__u32 generation;
	__u32 first;
	__u32 count;
	__u32 is_recheck;
	__u32 is_traffic;
	// The leaf that is being rechecked, and whether it has changed.
	__u32 known;
	__u32 has_joined;
	// Whether another leaf has a backlog, which one of the traffic's flows may be in.
	__u32 has_other_backlog;
	// What the second look has found.
	__u32 changed;
	__u32 leaf;
	__u32 fallback;
	__u64 candidates[CANDIDATE_WORDS];
	__u64 remaining[CANDIDATE_WORDS];
} search;

#define CANDIDATE_WORD(index) within((index) / 64, CANDIDATE_WORDS)
#define CANDIDATE_BIT(index) (1ULL << (index) % 64)

// Leaving a queue does not change it.
static __always_inline __u64 arrivals_in(const struct counts *counts)
{
	return (__u64)counts->drops << 32 | (__u32)(counts->sent + counts->depth);
}

static __always_inline int look_at_leaf(__u32 index, __u32 is_second_look)
{
	struct queue *queue = queue_at(index);
	struct counts counts = {};

	if (!queue || !(search.candidates[CANDIDATE_WORD(index)] & CANDIDATE_BIT(index)))
		return 0;
	add_counts(queue->address, &counts);
	search.has_other_backlog |= counts.depth > NEGLIGIBLE_BYTES && index != search.known;
	if (!is_second_look)
		queue->arrivals = arrivals_in(&counts);
	if (queue->arrivals == arrivals_in(&counts))
		return 0;
	search.remaining[CANDIDATE_WORD(index)] |= CANDIDATE_BIT(index);
	search.has_joined |= index == search.known;
	// These have the counters of a whole qdisc, so they count only if no other queue has
	// changed.
	if (queue->order == ORDER_BYPASS || queue->order == ORDER_HIDDEN) {
		search.fallback = index;
		return 0;
	}
	search.changed++;
	search.leaf = index;
	return 0;
}

static long look_at_next(__u32 index, const __u32 *is_second_look)
{
	look_at_leaf(search.first + index, *is_second_look);
	return 0;
}

// Starts a search with a packet of `watch` that is about to be enqueued, unless one is under way.
__noinline int begin_search(__u32 index, const struct interface *interface, __u32 is_traffic)
{
	struct watch *watch = WATCH(index);
	__u32 is_second_look = false;
	__u64 remaining = 0;

	if (!interface)
		return false;
	if (watch->generation != interface->generation) {
		watch->leaf = 0;
		watch->confidence = 0;
		watch->joined_at = 0;
		__builtin_memset(watch->candidates, 0, sizeof(watch->candidates));
		watch->generation = interface->generation;
	}
	bool is_recheck = watch->confidence;
	__u64 began = bpf_ktime_get_ns();
	if ((!is_recheck && interface->leaves > FEW_LEAVES && began < search.rest_until) ||
	    __sync_val_compare_and_swap(&search.state, SEARCH_FREE, SEARCH_BUSY) != SEARCH_FREE)
		return false;

	search.watch = index;
	search.watch_id = watch->id;
	search.generation = interface->generation;
	search.is_recheck = is_recheck;
	search.is_traffic = is_traffic;
	search.known = watch->leaf;
	bool is_narrow = is_recheck && !(watch->is_of_hosts && interface->leaves <= FEW_LEAVES);
	search.first = is_narrow ? watch->leaf : interface->link + 1;
	search.count = is_narrow ? 1 : interface->leaves;
	for (int word = 0; word < CANDIDATE_WORDS; word++)
		remaining |= watch->candidates[word];
	__u64 all = remaining ? 0 : ~0ULL;
	for (int word = 0; word < CANDIDATE_WORDS; word++)
		search.candidates[word] = watch->candidates[word] | all;
	bpf_loop(search.count, look_at_next, &is_second_look, 0);
	search.cpu = bpf_get_smp_processor_id();
	search.began = began;
	search.noted = bpf_ktime_get_ns();
	attention.is_searching = true;
	__sync_lock_test_and_set(&search.state, SEARCH_PENDING);
	return true;
}

// The wait at a leaf, or 0 if it holds next to nothing.
__noinline long standing_wait(__u32 index)
{
	const struct queue *leaf = index ? queue_at(index) : NULL;
	struct counts counts = {};
	__u64 wait = 0;

	if (!leaf || !read_queue(leaf, &counts) ||
	    waiting_in(leaf, counts.depth) <= NEGLIGIBLE_BYTES)
		return 0;
	time_to_send(leaf, waiting_in(leaf, counts.depth), &wait);
	return (long)wait;
}

// Whether some of the traffic may still wait in its leaf, wherever the rest goes.
static __always_inline bool is_held_back(const struct watch *watch)
{
	if (!watch->joined_at)
		return false;
	__u64 wait = standing_wait(watch->leaf);
	return wait && bpf_ktime_get_coarse_ns() < watch->joined_at + JOINING_MEMORY + wait;
}

// `is_sure` if the packet was certainly enqueued between the two looks.
static __always_inline void conclude(struct watch *watch, bool is_sure)
{
	__u32 found = search.changed == 1 ? search.leaf : search.changed ? 0 : search.fallback;

	if (search.is_recheck && search.has_joined) {
		found = search.known;
	} else if (search.is_recheck && is_held_back(watch)) {
		watch->due = bpf_ktime_get_coarse_ns() + SHORT_RECHECK_GAP;
		if (!is_sure || standing_wait(found) <= standing_wait(search.known))
			return;
	} else if (search.is_recheck && !(is_sure && standing_wait(found))) {
		// Of several flows the one with the longest wait counts, and else the leaf of most.
		watch->confidence =
		    search.is_traffic && watch->confidence ? watch->confidence - 1 : 0;
		return;
	}
	if (!found) {
		watch->leaf = 0;
		__builtin_memcpy(watch->candidates, search.remaining, sizeof(watch->candidates));
		return;
	}
	__builtin_memset(watch->candidates, 0, sizeof(watch->candidates));
	watch->leaf = found;
	watch->joined_at = search.is_traffic && watch->is_of_hosts ? bpf_ktime_get_coarse_ns() : 0;
	if (!search.changed)
		watch->confidence = 0;
	else if (watch->confidence < MAX_CONFIDENCE)
		watch->confidence++;
	bool may_part = watch->is_of_hosts && search.has_other_backlog;
	if (search.is_traffic && (is_sure || search.is_recheck))
		watch->due =
		    bpf_ktime_get_coarse_ns() + (may_part ? SHORT_RECHECK_GAP : RECHECK_GAP);
}

// Ends the search that is under way, if its packet has been enqueued by now.
__noinline int end_search(void)
{
	__u32 is_second_look = true;

	__u64 now = bpf_ktime_get_ns();
	bool is_sure = search.cpu == bpf_get_smp_processor_id();
	if ((!is_sure && now < search.noted + ENQUEUE_TIME) ||
	    __sync_val_compare_and_swap(&search.state, SEARCH_PENDING, SEARCH_BUSY) !=
		SEARCH_PENDING)
		return 0;

	attention.is_searching = false;
	search.changed = 0;
	search.has_joined = false;
	search.has_other_backlog = false;
	search.fallback = 0;
	__builtin_memset(search.remaining, 0, sizeof(search.remaining));
	bpf_loop(search.count, look_at_next, &is_second_look, 0);
	struct watch *watch = WATCH(search.watch);
	if (watch->id == search.watch_id && watch->generation == search.generation)
		conclude(watch, is_sure);
	if (search.count > FEW_LEAVES) {
		__u64 ended = bpf_ktime_get_ns();
		__u64 rest = REST_FACTOR * (ended - now + search.noted - search.began);

		search.rest_until = ended + (rest < MAX_REST ? rest : MAX_REST);
	}
	__sync_lock_test_and_set(&search.state, SEARCH_FREE);
	return 0;
}
