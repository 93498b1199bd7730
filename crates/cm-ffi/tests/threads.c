// Forks, and closes streams, while other threads are in the library.

#include <arpa/inet.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"

enum { ROUNDS = 300, CHILDREN = 50 };

struct user {
	atomic_int calls;
	atomic_int is_closed;
	int32_t other;
	atomic_int outcome;
};

static atomic_int is_over;
static pthread_barrier_t both_called;

static int32_t start(cmapp_send_fn *on_send, struct user *user)
{
	struct sockaddr_in peer = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
	int32_t stream = cm_open(&(struct cm_stream_info){.destination = (struct sockaddr *)&peer});

	CHECK(stream >= 0 && cm_register(stream, on_send, NULL, NULL, user) == 0);
	return stream;
}

static void *dispatch(void *unused)
{
	while (!is_over)
		CHECK(cm_dispatch(10) >= 0);
	return unused;
}

static void on_grant(void *arg, int32_t stream, uint32_t bytes, uint32_t expires_us)
{
	struct user *user = arg;

	(void)bytes, (void)expires_us;
	user->calls++;
	sched_yield();
	CHECK(!user->is_closed && cm_notify(stream, 0) == 0 && cm_request(stream) == 0);
}

static void no_callback_outlasts_its_close(void)
{
	static struct user users[ROUNDS];

	for (struct user *user = users; user < users + ROUNDS; user++) {
		int32_t stream = start(on_grant, user);

		CHECK(cm_request(stream) == 0);
		while (user->calls == 0)
			sched_yield();
		CHECK(cm_close(stream) == 0);
		user->is_closed = 1;
	}
}

static void close_the_other(void *arg, int32_t stream, uint32_t bytes, uint32_t expires_us)
{
	struct user *user = arg;

	(void)stream, (void)bytes, (void)expires_us;
	user->calls++;
	pthread_barrier_wait(&both_called);
	user->outcome = cm_close(user->other) == 0 ? -1 : cm_errno();
}

static void of_two_that_close_each_other_one_is_told(void)
{
	static struct user one, two;

	CHECK(pthread_barrier_init(&both_called, NULL, 2) == 0);
	two.other = start(close_the_other, &one);
	CHECK(cm_setmacroflow(-1, two.other) >= 0 && cm_request(two.other) == 0);
	// Only then is the second stream sure to get the other thread.
	while (one.calls == 0)
		sched_yield();
	one.other = start(close_the_other, &two);
	CHECK(cm_request(one.other) == 0);
	while (one.outcome == 0 || two.outcome == 0)
		sched_yield();
	CHECK(one.outcome + two.outcome == CM_EDEADLOCK - 1);
}

static void as_child(int32_t parents, int32_t macroflow, int has_daemon)
{
	static struct user user;
	int32_t stream = start(on_grant, &user);

	FAILS(cm_notify(parents, 1), CM_ENOSTREAM, "in this process");
	CHECK(cm_setmacroflow(macroflow, stream) == (has_daemon ? macroflow : -1));
	CHECK(cm_setmacroflow(-1, stream) >= 0 && cm_request(stream) == 0);
	CHECK(cm_dispatch(PATIENCE_MS) > 0 && user.calls > 0 && cm_close(stream) == 0);
	_exit(0);
}

static void children_have_streams_of_their_own(int has_daemon)
{
	static struct user user;
	int32_t busy = start(on_grant, &user), macroflow = cm_setmacroflow(-1, busy);
	int status = 0;

	CHECK(cm_request(busy) == 0);
	for (int child = 0; child < CHILDREN; child++) {
		if (fork() == 0)
			as_child(busy, macroflow, has_daemon);
		CHECK(wait(&status) > 0 && status == 0);
	}
	for (int before = user.calls; user.calls == before;)
		sched_yield();
	CHECK(cm_getmacroflow(busy) == macroflow && cm_close(busy) == 0);
}

int main(int argc, char **argv)
{
	pthread_t threads[2];

	alarm(PATIENCE_MS / 100);
	CHECK(argc < 2 || cm_connect(argv[1]) == 0);
	for (int index = 0; index < 2; index++)
		CHECK(pthread_create(&threads[index], NULL, dispatch, NULL) == 0);
	no_callback_outlasts_its_close();
	children_have_streams_of_their_own(argc > 1);
	of_two_that_close_each_other_one_is_told();
	is_over = 1;
	for (int index = 0; index < 2; index++)
		CHECK(pthread_join(threads[index], NULL) == 0);
	puts("done");
	return 0;
}
