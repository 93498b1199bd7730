// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The table that gives each neighbour an adjacency. It is learned from the frames that carry
// probes, so the reverse path needs neither routes nor neighbour discovery, and it grows with
// neighbours, never with flows (F19).
#pragma once

#include "packet.h"

#define SHARED_SLOTS_TRIED 8

static __always_inline __u64 neighbour_key(__u16 interface_id, const __u8 *mac)
{
	__u64 key = interface_id;

	for (int byte = 0; byte < MAC_LEN; byte++)
		key = key << 8 | mac[byte];
	return key;
}

static __always_inline __u16 neighbour_interface(__u64 key)
{
	return key >> 48;
}

static __always_inline void neighbour_mac(__u64 key, __u8 *mac)
{
	for (int byte = MAC_LEN - 1; byte >= 0; byte--, key >>= 8)
		mac[byte] = key;
}

// The slots that a neighbour may have, best first.
static __always_inline __u32 candidate_slot(__u64 key, int attempt)
{
	__u32 start = (key * GOLDEN_RATIO_64) >> (64 - SHARED_SLOT_BITS);

	if (attempt == 0)
		return neighbour_interface(key);
	return MAX_INTERFACE_ID + 1 + (start + attempt) % (1 << SHARED_SLOT_BITS);
}

// Finds or claims the neighbour's slot. Gives 0 if all its candidates belong to live neighbours.
__noinline int slot_of(__u64 key, __u32 now)
{
	for (int attempt = 0; attempt <= SHARED_SLOTS_TRIED; attempt++) {
		__u32 slot = candidate_slot(key, attempt);
		const struct neighbour *neighbour = bpf_map_lookup_elem(&neighbours, &slot);

		if (neighbour && neighbour->key == key)
			return (int)slot;
	}
	for (int attempt = 0; attempt <= SHARED_SLOTS_TRIED; attempt++) {
		__u32 slot = candidate_slot(key, attempt);
		struct neighbour *neighbour = bpf_map_lookup_elem(&neighbours, &slot);

		if (!neighbour)
			continue;
		__u64 holder = neighbour->key;
		if (holder &&
		    (__s32)(now - neighbour->last_seen) < (__s32)settings.neighbour_lifetime)
			continue;
		// Fresh before it is claimed, or another CPU could take it straight back.
		neighbour->last_seen = now;
		if (__sync_val_compare_and_swap(&neighbour->key, holder, key) == holder)
			return (int)slot;
	}
	return 0;
}

// The adjacency over which a frame came, or 0 if the table is full. A link without Ethernet
// framing has one neighbour, whose address is zeros.
static __noinline __u16 learn_neighbour(struct __sk_buff *skb, __u16 interface_id)
{
	__u32 now = bpf_ktime_get_coarse_ns() / SECONDS;
	struct ethernet frame = {};

	if (!(FRAME_BITS & FRAME_BARE) && LOAD(skb, 0, &frame))
		return 0;
	__u32 slot = slot_of(neighbour_key(interface_id, frame.source), now);
	struct neighbour *neighbour = bpf_map_lookup_elem(&neighbours, &slot);
	if (!slot || !neighbour)
		return 0;
	neighbour->last_seen = now;
	neighbour->ifindex = skb->ifindex;
	__builtin_memcpy(neighbour->own_mac, frame.destination, MAC_LEN);
	return slot;
}

// Addresses an Ethernet frame to a neighbour.
static __always_inline bool address_to(struct __sk_buff *skb, const struct neighbour *neighbour)
{
	struct ethernet frame = {.type = skb->protocol};

	neighbour_mac(neighbour->key, frame.destination);
	__builtin_memcpy(frame.source, neighbour->own_mac, MAC_LEN);
	return !bpf_skb_store_bytes(skb, 0, &frame, sizeof(frame), 0);
}
