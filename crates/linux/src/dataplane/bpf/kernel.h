// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The few kernel fields that are read. libbpf relocates them to the running kernel's layout.
#pragma once

#include "maps.h"

#include <bpf/bpf_core_read.h>

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct hlist_node {
	struct hlist_node *next;
	struct hlist_node **pprev;
};

struct hlist_head {
	struct hlist_node *first;
};

struct gnet_stats_queue {
	__u32 backlog;
	__u32 drops;
};

// The bytes and then the packets, each in a wrapper that varies with the kernel's configuration.
struct gnet_stats_basic_sync {
};

struct Qdisc {
	int (*enqueue)(void);
	unsigned int flags;
	struct hlist_node hash;
	__u32 handle;
	__u32 parent;
	struct netdev_queue *dev_queue;
	struct gnet_stats_basic_sync *cpu_bstats;
	struct gnet_stats_queue *cpu_qstats;
	struct gnet_stats_basic_sync bstats;
	struct gnet_stats_queue qstats;
};

struct dql {
	unsigned int num_queued;
	unsigned int num_completed;
};

struct netdev_queue {
	struct net_device *dev;
	struct Qdisc *qdisc_sleeping;
	struct dql dql;
};

struct nf_hook_entry {
	void *priv;
};

struct nf_hook_entries {
	__u16 num_hook_entries;
	struct nf_hook_entry hooks[0];
};

struct netns_nf {
	struct nf_hook_entries *hooks_ipv6[5];
	struct nf_hook_entries *hooks_bridge[5];
};

struct ipv6_devconf {
	__s32 forwarding;
};

struct netns_ipv6 {
	struct ipv6_devconf *devconf_all;
	bool fib6_has_custom_rules;
};

struct netns_xfrm {
	unsigned int policy_count[6];
	__u8 policy_default[3];
};

struct net {
	struct netns_ipv6 ipv6;
	struct netns_nf nf;
	struct netns_xfrm xfrm;
};

// Its first member is the list of programs, each a pointer, that a null one ends.
struct bpf_mprog_entry {
};

struct net_device {
	int ifindex;
	struct netdev_queue *_tx;
	unsigned int real_num_tx_queues;
	struct Qdisc *qdisc;
	struct hlist_head qdisc_hash[16];
	struct bpf_mprog_entry *tcx_ingress;
	struct netdev_queue *ingress_queue;
	struct nf_hook_entries *nf_hooks_ingress;
	struct nf_hook_entries *nf_hooks_egress;
	// Its only member is the namespace.
	struct {
	} nd_net;
};

struct sk_buff {
	struct net_device *dev;
	unsigned char *head;
	unsigned char *data;
	__u16 network_header;
	unsigned long _nfct;
};

union nf_inet_addr {
	__u32 all[4];
};

union nf_conntrack_man_proto {
	__be16 all;
};

struct nf_conntrack_man {
	union nf_inet_addr u3;
	union nf_conntrack_man_proto u;
};

struct nf_conntrack_tuple {
	struct nf_conntrack_man src;
};

struct nf_conntrack_tuple_hash {
	struct nf_conntrack_tuple tuple;
};

// The original direction, and then the reply's.
struct nf_conn {
	struct nf_conntrack_tuple_hash tuplehash[2];
};

struct bpf_array {
	void *pptrs[0];
};

struct timespec64 {
	__s64 tv_sec;
};

#pragma clang attribute pop

#define TCQ_F_BUILTIN 0x01
#define TCQ_F_MQROOT 0x08
#define TCQ_F_CPUSTATS 0x20
#define QDISC_BUCKETS 16

extern void *bpf_cast_to_kern_ctx(void *context) __ksym;
extern void *bpf_rdonly_cast(const void *object, __u32 btf_id) __ksym;

// A read-only view of kernel memory, in which a bad address reads as zeros.
#define VIEW(type, address) \
	((const type *)bpf_rdonly_cast((const void *)(address), bpf_core_type_id_kernel(type)))

// Eight bytes as a plain number. The verifier allows no arithmetic on a value that it knows to be a
// pointer, so addresses are loaded through a type whose first member is an integer.
#define WORD_AT(address) ((__u64)VIEW(struct timespec64, address)->tv_sec)
#define FIELD_AT(type, address, field) ((address) + bpf_core_field_offset(type, field))
#define WORD_OF(type, address, field) WORD_AT(FIELD_AT(type, address, field))

static __always_inline __u64 device_of(struct __sk_buff *skb)
{
	return WORD_OF(struct sk_buff, (const char *)bpf_cast_to_kern_ctx(skb), dev);
}

// A tunnel leaves a hook more or less of its own headers.
static __always_inline __u32 network_offset(struct __sk_buff *skb)
{
	const char *kernel = bpf_cast_to_kern_ctx(skb);

	return WORD_OF(struct sk_buff, kernel, head) +
	       VIEW(struct sk_buff, kernel)->network_header - WORD_OF(struct sk_buff, kernel, data);
}

// What turns any per-CPU pointer into the address of one CPU's copy. The kernel's own table is
// visible only with CONFIG_KALLSYMS_ALL, but our per-CPU map is shifted by the same amount.
static __always_inline __u64 per_cpu_shift(__u32 cpu)
{
	__u32 first = 0;
	const char *copy = bpf_map_lookup_percpu_elem(&counters, &first, cpu);
	const char *map = (const char *)VIEW(struct bpf_array, &counters);
	const char *pointers = map + bpf_core_field_offset(struct bpf_array, pptrs);

	// Loaded as a pointer, since the difference of two pointers counts as a number.
	return copy - (const char *)VIEW(struct hlist_head, pointers)->first;
}
