/* A PKCS#11 module that forwards to REAL_MODULE, and makes each signature take LATENCY_NS in all,
 * as a network HSM does. */
#include <dlfcn.h>
#include <errno.h>
#include <p11-kit/pkcs11.h>
#include <time.h>

static CK_FUNCTION_LIST_PTR real;
static CK_FUNCTION_LIST ours;

static _Thread_local struct timespec due;

/* The latency runs from here, because SoftHSM does most of its work in this call. */
static CK_RV timed_sign_init(CK_SESSION_HANDLE session, CK_MECHANISM_PTR mechanism, CK_OBJECT_HANDLE key) {
    clock_gettime(CLOCK_MONOTONIC, &due);
    return real->C_SignInit(session, mechanism, key);
}

static CK_RV slow_sign(CK_SESSION_HANDLE session, CK_BYTE_PTR data, CK_ULONG data_length,
                       CK_BYTE_PTR signature, CK_ULONG_PTR signature_length) {
    CK_RV result = real->C_Sign(session, data, data_length, signature, signature_length);
    /* A call without a buffer only asks for the length, which a vendor's library answers locally. */
    if (signature) {
        due.tv_sec += (due.tv_nsec + LATENCY_NS) / 1000000000;
        due.tv_nsec = (due.tv_nsec + LATENCY_NS) % 1000000000;
        while (clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &due, NULL) == EINTR) {}
    }
    return result;
}

CK_RV C_GetFunctionList(CK_FUNCTION_LIST_PTR_PTR list) {
    if (!real) {
        void *module = dlopen(REAL_MODULE, RTLD_NOW | RTLD_LOCAL);
        CK_C_GetFunctionList get = module ? (CK_C_GetFunctionList)dlsym(module, "C_GetFunctionList") : NULL;
        if (!get || get(&real) != CKR_OK) return CKR_GENERAL_ERROR;
        ours = *real;
        ours.C_SignInit = timed_sign_init;
        ours.C_Sign = slow_sign;
    }
    *list = &ours;
    return CKR_OK;
}
