// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Samples the packets that come to a queue, while someone asks who fills it.
//
// Each byte has the same chance. Where an interface has several queues, the next packet on the same
// CPU shows whether the queue has changed since, as in search.h. The daemon rules out a flow whose
// samples have missed.
#pragma once

#include "search.h"

#define MAX_ASKS 8
#define ASK_SAMPLES 1024
#define ASK_LIFETIME (3 * SECONDS)
#define SAMPLES_PER_SECOND 500
#define MIN_SAMPLE_GAP 1024
#define MAX_SAMPLE_GAP (1U << 30)
#define SAMPLED_SLOTS 256
#define INNER_FLOWS 1024
#define CONNTRACK_INFO_MASK 7ULL
#define CONNTRACK_ESTABLISHED 0
#define CONNTRACK_NEW 2
#define CONNTRACK_REPLY 3

struct flow {
	struct address source;
	struct address destination;
	__be16 ports[2];
	__u32 protocol;
} __attribute__((aligned(8)));

struct sample {
	struct flow flow;
	__u64 at;
	// The bytes that it stands for.
	__u32 weight;
	__u32 has_missed;
};

struct ask {
	__u64 until;
	__u64 lap_began;
	// The index in `queues`, the interface that it is on, and a tunnel above that or 0.
	__u32 queue;
	__u32 ifindex;
	__u32 upper;
	__u32 is_checked;
	// The mean number of bytes between samples.
	__u32 gap;
	__u32 next;
	struct sample samples[ASK_SAMPLES];
};

struct pending {
	struct sample sample;
	__u64 arrivals;
};

MAP(asks, ARRAY, MAX_ASKS, __u32, struct ask, 0);

MAP(pendings, PERCPU_ARRAY, MAX_ASKS, __u32, struct pending, 0);

// By ifindex: whether an ask may concern the interface.
static volatile bool is_sampled[SAMPLED_SLOTS];

// By the hash that a packet keeps as a tunnel wraps it.
static struct inner_flow {
	struct flow flow;
	__u32 hash;
} inner_flows[INNER_FLOWS];

static __always_inline void read_tuple(__u64 tuple, bool is_ipv4, struct address *address,
				       __be16 *port)
{
	__u64 at = FIELD_AT(struct nf_conntrack_tuple, tuple, src.u3);
	__u64 halves[2] = {WORD_AT(at), WORD_AT(at + sizeof(__u64))};
	__u64 rest = WORD_OF(struct nf_conntrack_tuple, tuple, src.u);

	__builtin_memcpy(address, halves, sizeof(*address));
	if (is_ipv4)
		*address = mapped(address->words[0]);
	__builtin_memcpy(port, &rest, sizeof(*port));
}

// Behind NAT, every host would have the router's address.
static __always_inline void undo_nat(struct __sk_buff *skb, struct flow *flow)
{
	if (!bpf_core_field_exists(struct sk_buff, _nfct) || !bpf_core_type_exists(struct nf_conn))
		return;
	__u64 word = WORD_OF(struct sk_buff, (const char *)bpf_cast_to_kern_ctx(skb), _nfct);
	__u64 info = word & CONNTRACK_INFO_MASK;
	if (word == info ||
	    (info != CONNTRACK_ESTABLISHED && info != CONNTRACK_NEW && info != CONNTRACK_REPLY))
		return;
	__u64 tuples = FIELD_AT(struct nf_conntrack_tuple_hash,
				FIELD_AT(struct nf_conn, word - info, tuplehash), tuple);
	__u64 size = bpf_core_type_size(struct nf_conntrack_tuple_hash);
	__u64 own = info == CONNTRACK_REPLY ? size : 0;
	bool is_ipv4 = skb->protocol == bpf_htons(ETHERTYPE_IPV4);
	read_tuple(tuples + own, is_ipv4, &flow->source, &flow->ports[0]);
	read_tuple(tuples + size - own, is_ipv4, &flow->destination, &flow->ports[1]);
}

// All zeros for what is not IP.
__noinline int flow_of(struct __sk_buff *skb, struct flow *flow)
{
	__u32 ports_at = 0;
	struct ipv6 ip;

	if (!flow)
		return 0;
	*flow = (struct flow){};
	if (!load_any_header(skb, &ip, &ports_at))
		return 0;
	__builtin_memcpy(&flow->source, ip.source, sizeof(flow->source));
	__builtin_memcpy(&flow->destination, ip.destination, sizeof(flow->destination));
	flow->protocol = ip.next_header;
	if (ports_at && !LOAD(skb, ports_at, &flow->ports))
		undo_nat(skb, flow);
	return 0;
}

static __always_inline void keep_sample(struct ask *ask, const struct sample *sample)
{
	__u32 index = __sync_fetch_and_add(&ask->next, 1) % ASK_SAMPLES;

	ask->samples[within(index, ASK_SAMPLES)] = *sample;
	if (index < ASK_SAMPLES - 1)
		return;
	if (sample->at < ask->lap_began + SECONDS && ask->gap < MAX_SAMPLE_GAP)
		ask->gap *= 2;
	ask->lap_began = sample->at;
}

__noinline int sample_for(struct __sk_buff *skb, __u32 index, __u64 now)
{
	struct ask *ask = bpf_map_lookup_elem(&asks, &(__u32){index});
	struct pending *pending = bpf_map_lookup_elem(&pendings, &(__u32){index});
	struct counts counts = {};

	if (!ask || !pending || now > ask->until)
		return 0;
	if (ask->upper == skb->ifindex) {
		__u32 hash = bpf_get_hash_recalc(skb);

		inner_flows[within(hash, INNER_FLOWS)].hash = hash;
		return flow_of(skb, &inner_flows[within(hash, INNER_FLOWS)].flow);
	}
	__u32 gap = ask->gap;
	bool is_drawn =
	    ask->ifindex == skb->ifindex && gap && bpf_get_prandom_u32() % gap < skb->len;
	struct sample *sample = &pending->sample;
	if (ask->ifindex != skb->ifindex || !(is_drawn || sample->weight) ||
	    !read_queue(queue_at(ask->queue), &counts))
		return 0;
	if (sample->weight) {
		sample->has_missed = ask->is_checked && pending->arrivals == arrivals_in(&counts);
		keep_sample(ask, sample);
	}
	sample->weight = !is_drawn ? 0 : gap > skb->len ? gap : skb->len;
	if (!is_drawn)
		return 0;
	sample->at = now;
	pending->arrivals = arrivals_in(&counts);
	const struct inner_flow *inner = &inner_flows[within(skb->hash, INNER_FLOWS)];
	if (!ask->upper || !skb->hash || inner->hash != skb->hash)
		return flow_of(skb, &sample->flow);
	sample->flow = inner->flow;
	return 0;
}

__noinline int sample_packet(struct __sk_buff *skb)
{
	__u64 now = bpf_ktime_get_coarse_ns();

	for (__u32 index = 0; index < MAX_ASKS; index++)
		sample_for(skb, index, now);
	return 0;
}

static __always_inline void begin_ask(struct ask *ask, __u32 index, const struct queue *queue,
				      __u64 now)
{
	__u64 gap = queue->service_rate / SAMPLES_PER_SECOND;

	ask->queue = index;
	ask->lap_began = now;
	ask->next = 0;
	ask->gap = gap < MIN_SAMPLE_GAP	  ? MIN_SAMPLE_GAP
		   : gap < MAX_SAMPLE_GAP ? gap
					  : MAX_SAMPLE_GAP;
}

// Samples the queue that limits a source's traffic, which leaves by `departure`, for some seconds.
// Gives the index of that ask, or -1.
__noinline int ask_about(__u32 source_index, __u32 departure)
{
	const struct source *source = SOURCE(source_index);
	__u32 index = source->leaf ? source->leaf : source->link;
	const struct queue *queue = queue_at(index);
	const struct queue *link = queue_at(source->link);
	const struct interface *interface = link ? interface_of(link->handle) : NULL;
	__u64 now = bpf_ktime_get_coarse_ns();
	int chosen = -1;

	if (source_index == NO_ENTRY || !source->link || !queue || !interface)
		return -1;
	for (int slot = 0; slot < MAX_ASKS; slot++) {
		const struct ask *ask = bpf_map_lookup_elem(&asks, &(__u32){slot});

		if (ask && now <= ask->until && ask->queue == index) {
			chosen = slot;
			break;
		}
		if (ask && now > ask->until)
			chosen = slot;
	}
	struct ask *ask = bpf_map_lookup_elem(&asks, &(__u32){chosen});
	if (!ask)
		return -1;
	if (now > ask->until)
		begin_ask(ask, index, queue, now);
	ask->ifindex = link->handle;
	ask->upper = departure == link->handle || interface->role == ROLE_IFB ? 0 : departure;
	ask->is_checked = source->leaf && interface->leaves > 1;
	ask->until = now + ASK_LIFETIME;
	is_sampled[ask->ifindex % SAMPLED_SLOTS] = true;
	is_sampled[departure % SAMPLED_SLOTS] = true;
	sampling_until = ask->until;
	attention.is_sampling = true;
	return chosen;
}
