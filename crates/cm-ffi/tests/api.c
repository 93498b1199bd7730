// Uses every call of cm.h. With an argument, it does so through the daemon on that socket.

#include <arpa/inet.h>
#include <math.h>
#include <poll.h>

#include "check.h"

#define MTU 1000

struct seen {
	uint32_t granted;
	uint64_t rate;
	uint32_t srtt;
};

static void on_send(void *arg, int32_t stream, uint32_t nbytes, uint32_t expires_us)
{
	CHECK(expires_us <= 10000000 && cm_notify(stream, nbytes) == 0);
	((struct seen *)arg)->granted += nbytes;
}

static void on_update(void *arg, int32_t stream, uint64_t newrate, uint32_t srtt, uint32_t rttdev)
{
	CHECK(cm_mtu(stream) == MTU && rttdev == srtt / 2);
	((struct seen *)arg)->rate = newrate;
	((struct seen *)arg)->srtt = srtt;
}

static int32_t open_under(const char *controller, const char *address)
{
	struct sockaddr_in v4 = {.sin_family = AF_INET};
	struct sockaddr_in6 v6 = {.sin6_family = AF_INET6};
	struct cm_stream_info info = {.mtu = MTU, .controller = controller};

	if (inet_pton(AF_INET, address, &v4.sin_addr) == 1)
		info.destination = (const struct sockaddr *)&v4;
	else if (inet_pton(AF_INET6, address, &v6.sin6_addr) == 1)
		info.destination = (const struct sockaddr *)&v6;
	return cm_open(&info);
}

static int32_t open_to(const char *address)
{
	return open_under("aimd", address);
}

static void sends_and_learns_its_rate(int32_t stream)
{
	static struct seen seen;
	struct pollfd bell = {.fd = cm_fd(), .events = POLLIN};
	int64_t rate = 0;
	int32_t srtt = 0, rttdev = 0;

	CHECK(cm_query(stream, &rate, &srtt, &rttdev) == 0 && rate < 0 && srtt < 0 && rttdev < 0);
	REFUSED(cm_request(stream), "cm_register");
	CHECK(cm_register(stream, on_send, on_update, NULL, &seen) == 0);
	CHECK(cm_thresh(stream, 0.5F, 2, 0, INFINITY) == 0 && cm_request(stream) == 0);
	while (seen.granted == 0)
		CHECK(poll(&bell, 1, PATIENCE_MS) == 1 && cm_dispatch(0) >= 0);
	CHECK(seen.granted == MTU && cm_request_k(stream, 3) == 0);
	CHECK(cm_dispatch(PATIENCE_MS) == 1 && seen.granted > MTU && seen.granted <= 4 * MTU);

	// Ten packets each 100 ms are 800 kb/s.
	CHECK(cm_update(stream, MTU, 0, CM_NO_CONGESTION, 100000) == 0);
	CHECK(cm_dispatch(PATIENCE_MS) == 1 && seen.rate == 800000 && seen.srtt == 100000);
	CHECK(cm_update(stream, 0, MTU, CM_LOSS_FEEDBACK, -1) == 0);
	CHECK(cm_query(stream, &rate, &srtt, &rttdev) == 0 && rate == 400000 && srtt == 100000);
	CHECK(cm_dispatch(0) == 0);
}

static void groups(int32_t stream)
{
	int32_t sibling = open_to("::ffff:127.0.0.1"), stranger = open_to("::1");
	int32_t shared = cm_getmacroflow(stream);

	CHECK(shared >= 0 && cm_getmacroflow(sibling) == shared);
	CHECK(cm_getmacroflow(stranger) != shared && cm_setmacroflow(shared, stranger) == shared);
	int32_t own = cm_setmacroflow(-1, sibling);
	CHECK(own >= 0 && own != shared && cm_getmacroflow(sibling) == own);
	CHECK(cm_setpolicy(sibling, 3, 0) == 0 && cm_close(sibling) == 0 &&
	      cm_close(stranger) == 0);
	FAILS(cm_close(sibling), CM_ENOSTREAM, "no open stream");
	FAILS(cm_notify(sibling, 1), CM_ENOSTREAM, "no open stream");
}

static void has_no_path_without_probes(int32_t stream)
{
	struct cm_path path = {.hop_count = 1};

	CHECK(cm_setflow(stream, IPPROTO_UDP, 4000, 4001, -1) == 0);
	CHECK(cm_query_path(stream, &path) == 0 && path.age_us == -1 && path.hop_count == 0);
	CHECK(path.bottleneck == -1 && path.hops[CM_MAX_HOPS - 1].utilization == -1);
	REFUSED(cm_query_path(stream, NULL), "NULL");
	REFUSED(cm_setflow(stream, IPPROTO_ICMP, 4000, 4001, -1), "IPPROTO_UDP");
	REFUSED(cm_setflow(stream, IPPROTO_TCP, 0, 4001, -1), "ports");
	REFUSED(cm_setflow(stream, IPPROTO_TCP, 4000, 4001, 1 << 20), "20 bits");
}

// The test's daemon answers every probe with the same two hops.
static void reads_its_path(void)
{
	int32_t stream = open_under("falcon", "::1");
	struct cm_path path = {.age_us = -1};

	for (int try = 0; try < PATIENCE_MS && path.age_us < 0; try++) {
		CHECK(cm_notify(stream, 1) == 0 && cm_dispatch(1) >= 0);
		CHECK(cm_query_path(stream, &path) == 0);
	}
	const struct cm_hop *hop = &path.hops[1];
	CHECK(path.age_us >= 0 && path.baseline_rtt_us == 20000 && path.queue_delay_us == 800);
	CHECK(path.hop_count == 2 && path.bottleneck == 1 && path.unobserved_hops == 3);
	CHECK(hop->node == 8 && hop->ingress == 2 && hop->egress == 4 && hop->queue_bytes == 5000);
	CHECK(hop->queue_delay_us == 800 && hop->capacity == 50000000 && hop->headroom_bytes == -1);
	CHECK(hop->utilization == 0.5 && cm_close(stream) == 0);
}

static void tells_its_state(int32_t stream, int32_t manager)
{
	int32_t falcon = open_under("falcon", "192.0.2.1");
	struct cm_state state;

	CHECK(cm_query_state(stream, &state) == 0 && state.manager == manager);
	CHECK(state.mode == CM_MODE_BLIND && state.reason == CM_REASON_CONTROLLER);
	CHECK(strcmp(state.controller, "aimd") == 0 && strstr(state.text, "is blind") != NULL);
	CHECK(cm_query_state(falcon, &state) == 0 && cm_close(falcon) == 0);
	CHECK(state.reason ==
	      (manager == CM_MANAGER_DAEMON ? CM_REASON_TOO_LITTLE_SENT : CM_REASON_NO_DAEMON));
	REFUSED(cm_query_state(stream, NULL), "NULL");
}

static void refuses_bad_input(int32_t stream)
{
	struct sockaddr local = {.sa_family = AF_UNIX};
	struct sockaddr_in v4 = {.sin_family = AF_INET};
	const struct sockaddr *to = (const struct sockaddr *)&v4;
	int64_t before = 0, after = 0;
	int32_t srtt = 0, rttdev = 0;

	CHECK(cm_query(stream, &before, &srtt, &rttdev) == 0);
	REFUSED(cm_open(NULL), "NULL");
	REFUSED(open_to("nowhere"), "NULL");
	REFUSED(cm_open(&(struct cm_stream_info){.destination = &local}), "AF_INET");
	REFUSED(cm_open(&(struct cm_stream_info){.destination = to, .dscp = 64}), "0 to 63");
	REFUSED(cm_open(&(struct cm_stream_info){.destination = to, .mtu = 7}), "48 to 65535");
	FAILS(cm_open(&(struct cm_stream_info){.destination = to, .controller = "x"}),
	      CM_ENOCONTROLLER, "aimd");
	FAILS(cm_mtu(-1), CM_ENOSTREAM, "no open stream");
	REFUSED(cm_request_k(stream, -1), "1 to 1024");
	REFUSED(cm_update(stream, UINT32_MAX, 1, CM_LOSS_FEEDBACK, -1), "overflow");
	REFUSED(cm_update(stream, 0, 1, 0, -1), "loss mode");
	REFUSED(cm_update(stream, 0, 1, CM_NO_FEEDBACK, -2), "microseconds");
	REFUSED(cm_query(stream, &after, NULL, &rttdev), "NULL");
	REFUSED(cm_thresh(stream, NAN, 2, 0.5F, 2), "threshold");
	REFUSED(cm_thresh(stream, 2, 0.5F, 0.5F, 2), "threshold");
	FAILS(cm_setmacroflow(-7, stream), CM_ENOMACROFLOW, "no macroflow");
	REFUSED(cm_setpolicy(stream, 0, 0), "1 to 255");
	FAILS(cm_connect("/nonexistent"), CM_EUNREACHABLE, "start `falcon manager`");
	CHECK(cm_query(stream, &after, &srtt, &rttdev) == 0 && after == before);
}

int main(int argc, char **argv)
{
	CHECK(cm_abi_version() == CM_ABI_VERSION && cm_errno() == 0);
	CHECK(argc < 2 || cm_connect(argv[1]) == 0);
	int32_t stream = open_to("127.0.0.1");

	CHECK(stream >= 0);
	sends_and_learns_its_rate(stream);
	groups(stream);
	has_no_path_without_probes(stream);
	tells_its_state(stream, argc > 1 ? CM_MANAGER_DAEMON : CM_MANAGER_EMBEDDED);
	if (argc > 1)
		reads_its_path();
	refuses_bad_input(stream);
	CHECK(cm_close(stream) == 0);
	puts("done");
	return 0;
}
