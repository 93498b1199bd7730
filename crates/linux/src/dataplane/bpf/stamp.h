// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Follows a packet of the monitored traffic beyond an egress hook: through a queue, to time its
// wait, and down to the interface under this one. The packet's `tc_index` names its stamp.
#pragma once

#include "queue.h"
#include "watch.h"

// Below these: of a packet that has passed an IFB, whose ifindex has the same low bits.
#define SHAPED_TAG 0x2000U
#define SHAPER_COUNT 0x2000U
#define STAMP_TAG 0x8000U
#define STAMP_COUNT 0x8000U
#define STAMP_LIFETIME (2 * SECONDS)
#define HASHED_STAMPS 256
// A flow's own watch, and that of all traffic between its hosts in its class.
#define WATCHES_PER_PACKET 2
// A new wait counts for this part of the mean.
#define WAIT_GAIN 3
// A packet that has not left after twice the last wait, and this, was dropped.
#define LOSS_MARGIN (5 * MILLISECONDS)
#define BURST_GAP (20 * MILLISECONDS)
#define WAIT_LIFETIME (3 * SECONDS)

enum sighting {
	// A packet of the monitored traffic.
	SIGHTING_TRAFFIC,
	// A probe in that traffic's class, and a copy that the node has made of one in another.
	SIGHTING_SAMPLE,
	SIGHTING_COPY,
	// A probe in another class, which shows only the interfaces on the way.
	SIGHTING_PROBE,
};

struct stamp {
	__u64 entered_at;
	__u32 ifindex;
	enum sighting sighting;
	__u32 positions[WATCHES_PER_PACKET];
	__u16 watches[WATCHES_PER_PACKET];
	__u8 is_timed[WATCHES_PER_PACKET];
	__u8 is_lone[WATCHES_PER_PACKET];
	// The packet goes on to another interface.
	__u8 descends;
	// It is still in a queue that is timed.
	__u8 is_awaited;
	__u8 is_at_ifb;
};

static struct stamp stamps[STAMP_COUNT];
static __u32 next_stamp;

// For packets that WireGuard has stripped of their `tc_index`.
static volatile struct {
	__u32 hash;
	__u32 tag;
} hashed_stamps[HASHED_STAMPS];

#define STAMP(tag) (&stamps[within(tag, STAMP_COUNT)])

// An IFB tags all packets, since it may see the monitored ones only inside a tunnel's.
static volatile __u32 shapers[SHAPER_COUNT];

static __always_inline void tag_as_shaped(struct __sk_buff *skb)
{
	__u32 ifindex = skb->ifindex;

	if (SELDOM(shapers[ifindex % SHAPER_COUNT] != ifindex))
		shapers[ifindex % SHAPER_COUNT] = ifindex;
	if (!skb->tc_index)
		skb->tc_index = SHAPED_TAG | ifindex % SHAPER_COUNT;
}

// Takes that tag off, and gives the IFB's ifindex, or 0.
static __always_inline __u32 take_shaper(struct __sk_buff *skb)
{
	__u32 tag = skb->tc_index;

	if (tag >= STAMP_TAG)
		return STAMP(tag)->is_at_ifb ? STAMP(tag)->ifindex : 0;
	if ((tag & ~(SHAPER_COUNT - 1)) != SHAPED_TAG)
		return 0;
	skb->tc_index = 0;
	return shapers[tag % SHAPER_COUNT];
}

static __always_inline bool has_stamped_hash(const struct __sk_buff *skb)
{
	__u32 hash = skb->hash;

	return hash && hashed_stamps[hash % HASHED_STAMPS].hash == hash;
}

// Gives the packet a copy of `stamp`, unless the next one is still awaited.
static __always_inline void add_stamp(struct __sk_buff *skb, const struct stamp *stamp,
				      const struct interface *interface)
{
	__u32 tag = STAMP_TAG | __sync_fetch_and_add(&next_stamp, 1) % STAMP_COUNT;
	struct stamp *slot = STAMP(tag);

	if (slot->is_awaited && slot->entered_at + STAMP_LIFETIME > stamp->entered_at)
		return;
	*slot = *stamp;
	skb->tc_index = tag;
	if (!interface->keeps_only_hash)
		return;
	__u32 hash = bpf_get_hash_recalc(skb);
	hashed_stamps[hash % HASHED_STAMPS].tag = tag;
	hashed_stamps[hash % HASHED_STAMPS].hash = hash;
	hold_attention(&attention.expects_hash, bpf_ktime_get_coarse_ns());
}

// Takes off the stamp that an interface above this one has given the packet, if there is one.
static __always_inline const struct stamp *take_stamp(struct __sk_buff *skb)
{
	__u32 tag = skb->tc_index;
	__u32 hash = skb->hash;
	bool is_hashed = tag < STAMP_TAG && attention.expects_hash && has_stamped_hash(skb);

	if (is_hashed)
		tag = hashed_stamps[hash % HASHED_STAMPS].tag;
	else if (tag >= STAMP_TAG)
		skb->tc_index = 0;
	const struct stamp *stamp = STAMP(tag);
	if (tag < STAMP_TAG || !stamp->descends || stamp->ifindex == skb->ifindex)
		return NULL;
	if (is_hashed && WATCH(stamp->watches[0])->timed_until < bpf_ktime_get_coarse_ns())
		hashed_stamps[hash % HASHED_STAMPS].hash = 0;
	return stamp->entered_at + STAMP_LIFETIME > bpf_ktime_get_ns() ? stamp : NULL;
}

static __always_inline bool has_packets_waiting(const struct timing *timing, __u64 now)
{
	return timing->entered != timing->left &&
	       now < timing->entered_at + 2 * timing->wait + LOSS_MARGIN;
}

// Between two bursts, the traffic still meets what its last packets met.
static __always_inline bool is_flowing(const struct timing *timing, __u64 now)
{
	return now < timing->left_at + BURST_GAP;
}

// Gives whether the packet has none of its own traffic ahead.
static __always_inline bool note_entry(struct timing *timing, __u32 len, __u64 now)
{
	bool is_lone = !has_packets_waiting(timing, now);

	if (is_lone)
		timing->left = timing->entered;
	if (is_lone && !is_flowing(timing, now))
		timing->wait = timing->lone_wait;
	timing->entered += len;
	timing->entered_at = now;
	return is_lone;
}

static __always_inline __u64 smoothed(__u64 mean, __u64 mean_at, __u64 wait, __u64 now)
{
	// An old mean says nothing of the queue as it is now.
	return now - mean_at > SECONDS / 2 ? wait : mean - mean / WAIT_GAIN + wait / WAIT_GAIN;
}

static __always_inline void note_exit(struct timing *timing, const struct stamp *stamp, int which,
				      __u64 now)
{
	__u64 wait = now - stamp->entered_at;

	timing->wait = smoothed(timing->wait, timing->left_at, wait, now);
	timing->left = stamp->positions[which];
	timing->left_at = now;
	if (!stamp->is_lone[which] || !stamp->is_awaited)
		return;
	timing->lone_wait = smoothed(timing->lone_wait, timing->lone_left_at, wait, now);
	timing->lone_left_at = now;
}

// The filter of a packet socket, which sees a packet as it goes from the qdisc to the driver.
SEC("socket")
int falcon_dequeue(struct __sk_buff *skb)
{
	if (skb->tc_index < STAMP_TAG || skb->pkt_type != PACKET_OUTGOING)
		return 0;
	struct stamp *stamp = STAMP(skb->tc_index);
	__u64 now = bpf_ktime_get_ns();
	if (stamp->ifindex != skb->ifindex || stamp->entered_at + ENTRY_LIFETIME < now)
		return 0;
	for (int which = 0; which < WATCHES_PER_PACKET; which++)
		if (stamp->is_timed[which])
			note_exit(&WATCH(stamp->watches[which])->timing, stamp, which, now);
	// If the qdisc has split the packet, its other segments follow with the same stamp.
	stamp->is_awaited = false;
	return 0;
}
