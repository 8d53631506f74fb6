/* A stand-in libnccl.so.2, whose ranks really sum their data, over loopback. The lab also builds it against nccl.h. */
#include <arpa/inet.h>
#include <sys/socket.h>

#include "scenario.h"

#ifdef REAL_HEADERS
#include <nccl.h>
#else
typedef int ncclResult_t, ncclDataType_t, ncclRedOp_t;
typedef struct ncclComm *ncclComm_t;
typedef void *cudaStream_t;
typedef struct { char internal[128]; } ncclUniqueId;
enum { ncclInt32 = 2, ncclSum = 0, ncclSystemError = 2, ncclInvalidArgument = 4, ncclRemoteError = 6 };
#endif

enum { CHUNK = 1 << 16 };
/* Rank 0 has a connection to each of the others, and they have one to it. */
struct ncclComm { int rank, peers, sockets[64]; };
const char version[] = "NCCL version 2.28.9+cuda13.0";
static int listener;

/* The address comes last, after many NULs, so that an id that is cut short is noticed. */
static struct sockaddr *address_in(ncclUniqueId *id) { return (struct sockaddr *)(id + 1) - 1; }

ncclResult_t ncclGetUniqueId(ncclUniqueId *id) {
    struct sockaddr_in own = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
    socklen_t length = sizeof own;
    memset(id, 0, sizeof *id);
    listener = socket(AF_INET, SOCK_STREAM, 0);
    if (bind(listener, (struct sockaddr *)&own, length) || listen(listener, 64)) return ncclSystemError;
    return getsockname(listener, address_in(id), &length) ? ncclSystemError : 0;
}

ncclResult_t ncclCommInitRank(ncclComm_t *out, int ranks, ncclUniqueId id, int rank) {
    if (rank < 0 || rank >= ranks || address_in(&id)->sa_family != AF_INET) return ncclInvalidArgument;
    ncclComm_t comm = *out = calloc(1, sizeof *comm);
    comm->rank = rank;
    comm->peers = rank ? 1 : ranks - 1;
    for (int at = 0; at < comm->peers; at++) comm->sockets[at] = rank ? socket(AF_INET, SOCK_STREAM, 0) : accept(listener, 0, 0);
    if (rank && connect(comm->sockets[0], address_in(&id), sizeof(struct sockaddr))) return ncclSystemError;
    puts("node:1:1 [0] NCCL INFO Using network Socket");
    int code = outcome("nccl_init");
    if (code) puts("node:1:1 [0] init.cc:1 NCCL WARN the stand-in was told to fail");
    return code;
}

static int take(int from, int *values, size_t length) { return recv(from, values, length, MSG_WAITALL) == length; }
static int give(int to, int *values, size_t length) { return send(to, values, length, MSG_NOSIGNAL) == length; }

ncclResult_t ncclAllReduce(const void *from, void *to, size_t count, ncclDataType_t type, ncclRedOp_t operation,
                           ncclComm_t comm, cudaStream_t stream) {
    static int theirs[CHUNK];
    if (type != ncclInt32 || operation != ncclSum || stream || count % CHUNK) return ncclInvalidArgument;
    memmove(to, from, count * sizeof(int));
    ((int *)to)[count - 1] += number(-1, "nccl_miscounts", 0);
    for (int *own = to; own < (int *)to + count; own += CHUNK) {
        if (comm->rank) {
            if (!give(comm->sockets[0], own, sizeof theirs)) return ncclRemoteError;
            continue;
        }
        for (int peer = 0; peer < comm->peers; peer++) {
            if (!take(comm->sockets[peer], theirs, sizeof theirs)) return ncclRemoteError;
            for (int at = 0; at < CHUNK; at++) own[at] += theirs[at];
        }
    }
    for (int peer = 0; peer < comm->peers; peer++)
        if (!(comm->rank ? take : give)(comm->sockets[peer], to, count * sizeof(int))) return ncclRemoteError;
    return 0;
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) { free(comm); return 0; }
