/* The cases of calls.c about the order of commands, and the lives of objects. */

static void append_status(cl_event event, cl_int status, void *text) {
  sprintf(strchr(text, 0), "%d ", status);
}

static void read_behind(cl_event event, cl_int status, void *data) {
  OK(clEnqueueReadBuffer(queue, data, CL_FALSE, 0, sizeof got, got, UNORDERED));
  OK(clReleaseEvent(event));
}

static void events(void) {
  cl_mem data = counting();
  cl_command_queue timed = new_queue(CL_QUEUE_PROFILING_ENABLE);
  cl_ulong first, last;
  OK(clGetHostTimer(device, &first));
  cl_event gate = MADE(clCreateUserEvent, context), ran = launch(timed, scale(data, 1), N, gate),
           copied;
  OK(clEnqueueCopyBuffer(timed, data, data, 0, 4, 4, 0, NULL, &copied));
  char seen[64] = "";
  for (int status = CL_COMPLETE; status < CL_QUEUED; status++)
    OK(clSetEventCallback(ran, status, append_status, seen));
  OK(clRetainEvent(copied));
  OK(clSetEventCallback(copied, CL_COMPLETE, read_behind, data));
  REQUIRE(STATUS(ran) == CL_QUEUED && STATUS(copied) == CL_QUEUED && !*seen);
  GIVES(CL_PROFILING_INFO_NOT_AVAILABLE,
        clGetEventProfilingInfo(ran, CL_PROFILING_COMMAND_END, 8, &last, NULL));
  OK(clSetUserEventStatus(gate, CL_COMPLETE));
  GIVES(CL_INVALID_OPERATION, clSetUserEventStatus(gate, CL_COMPLETE));
  OK(clFinish(timed));
  OK(clFinish(queue));
  REQUIRE(!strcmp(seen, "2 1 0 "));
  EACH(got, n == 1 ? 0 : 2 * n);
  OK(clGetHostTimer(device, &last));
#define TIME(event, when) \
  INFO(cl_ulong, clGetEventProfilingInfo, event, CL_PROFILING_COMMAND_##when)
  cl_ulong times[] = {first,          TIME(ran, QUEUED),   TIME(ran, SUBMIT), TIME(ran, START),
                      TIME(ran, END), TIME(copied, START), TIME(copied, END), last};
  for (int n = 1; n < 8; n++) REQUIRE(times[n - 1] <= times[n] && (n != 4 || times[3] < times[4]));

  /* A failure spreads along wait lists, and no further. */
  cl_kernel kernel = scale(data = counting(), 1);
  cl_event skipped = launch(queue, kernel, N, gate = MADE(clCreateUserEvent, context));
  cl_event too = launch(queue, kernel, N, skipped);
  OK(clSetEventCallback(too, CL_COMPLETE, append_status, strcpy(seen, "")));
  launch(queue, kernel, N, NULL);
  OK(clSetUserEventStatus(gate, -5));
  GIVES(CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST,
        clEnqueueReadBuffer(queue, data, CL_TRUE, 0, 4, got, 1, &too, NULL));
  REQUIRE(STATUS(skipped) < 0 && *seen == '-');
  EACH(fetch(data), 2 * n);
}

static void out_of_order(void) {
  cl_command_queue any = new_queue(CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE);
  cl_mem data = counting();
  cl_event gate = MADE(clCreateUserEvent, context), late = launch(any, scale(data, 3), N, gate),
           all;
  OK(clEnqueueMarkerWithWaitList(any, 0, NULL, &all));
  cl_event early = launch(any, scale(data, 1), N, NULL);
  OK(clWaitForEvents(1, &early));
  OK(clEnqueueBarrierWithWaitList(any, UNORDERED));
  cl_event fenced = launch(any, scale(data, 2), N, NULL);
  EACH(fetch(data), 2 * n);
  REQUIRE(STATUS(late) > 0 && STATUS(all) > 0 && STATUS(fenced) > 0);
  OK(clSetUserEventStatus(gate, CL_COMPLETE));
  OK(clFinish(any));
  GIVES(CL_COMPLETE, STATUS(all));
  EACH(fetch(data), 15 * n);
}

static char ends[8];
static void buffer_ends(cl_mem buffer, void *mark) { strcat(ends, mark); }
static void context_ends(cl_context gone, void *mark) { strcat(ends, mark); }

static void lifetimes(void) {
  cl_context own = MADE(clCreateContextFromType, NULL, CL_DEVICE_TYPE_DEFAULT, NULL, NULL);
  cl_command_queue last = MADE(clCreateCommandQueueWithProperties, own, device, NULL);
  cl_mem whole = MADE(clCreateBuffer, own, CL_MEM_COPY_HOST_PTR, sizeof numbers, numbers),
         part = part_of(whole, 256, 4);
  OK(clSetContextDestructorCallback(own, context_ends, "c"));
  OK(clSetMemObjectDestructorCallback(whole, buffer_ends, "1"));
  OK(clSetMemObjectDestructorCallback(whole, buffer_ends, "2"));
  cl_event gate = MADE(clCreateUserEvent, own), read;
  OK(clEnqueueReadBuffer(last, part, CL_FALSE, 0, 4, got, 1, &gate, &read));
  OK(clReleaseMemObject(whole));
  REQUIRE(INFO(cl_mem, clGetMemObjectInfo, part, CL_MEM_ASSOCIATED_MEMOBJECT) == whole);
  OK(clRetainMemObject(whole));
  GIVES(1, INFO(cl_uint, clGetMemObjectInfo, whole, CL_MEM_REFERENCE_COUNT));
  OK(clReleaseMemObject(whole) || clReleaseMemObject(part) || clReleaseCommandQueue(last));
  REQUIRE(!*ends);
  OK(clSetUserEventStatus(gate, CL_COMPLETE));
  OK(clWaitForEvents(1, &read));
  REQUIRE(*got == 64 && !strcmp(ends, "21"));
  OK(clReleaseContext(own) || clReleaseEvent(gate) || clReleaseEvent(read));
  while (!((volatile char *)ends)[2])
    usleep(1000); /* the queue's thread may be the last to let go */
  REQUIRE(!strcmp(ends, "21c"));
}

static void *scale_often(void *own_queue) {
  cl_command_queue where = own_queue ? new_queue(0) : queue;
  cl_mem data = counting();
  cl_kernel kernel = scale(data, 1);
  for (int round = 1; round <= 50; round++) {
    OK(clReleaseEvent(launch(where, kernel, N, NULL)));
    int last;
    OK(clEnqueueReadBuffer(where, data, CL_TRUE, 4 * (N - 1), 4, &last, UNORDERED));
    GIVES((round + 1) * (N - 1), last);
  }
  return NULL;
}

static void threads(void) {
  pthread_t each[4];
  common();
  for (size_t n = 0; n < 4; n++) pthread_create(&each[n], NULL, scale_often, (void *)(n % 2));
  for (size_t n = 0; n < 4; n++) pthread_join(each[n], NULL);
}

static void forks(void) {
  cl_mem data = counting();
  OK(clReleaseEvent(MADE(clCreateUserEvent, context)));
  if (!fork()) {
    context = MADE(clCreateContext, NULL, 1, &device, NULL, NULL);
    queue = new_queue(0);
    numbers[0] = 9;
    exit(*fetch(counting()));
  }
  int status;
  REQUIRE(wait(&status) > 0 && WEXITSTATUS(status) == 9);
  EACH(fetch(data), n);
}

static void bad_handles(void) {
  cl_mem gone = counting();
  OK(clReleaseMemObject(gone));
  counting();
  GIVES(CL_INVALID_MEM_OBJECT, clReleaseMemObject(gone));
  GIVES(CL_INVALID_MEM_OBJECT, clRetainMemObject(gone));
  GIVES(CL_INVALID_MEM_OBJECT, clEnqueueReadBuffer(queue, gone, CL_TRUE, 0, 4, got, UNORDERED));
  GIVES(CL_INVALID_COMMAND_QUEUE, clFinish((cl_command_queue)context));
  GIVES(CL_INVALID_KERNEL, clSetKernelArg((cl_kernel)queue, 0, 4, got));
  cl_event event = MADE(clCreateUserEvent, context);
  OK(clReleaseEvent(event));
  GIVES(CL_INVALID_EVENT, clReleaseEvent(event));
  GIVES(CL_INVALID_EVENT_WAIT_LIST, clEnqueueMarkerWithWaitList(queue, 1, &event, NULL));
  GIVES(CL_INVALID_EVENT_WAIT_LIST, clEnqueueMarkerWithWaitList(queue, 1, NULL, NULL));
  GIVES(CL_INVALID_EVENT_WAIT_LIST, clEnqueueMarkerWithWaitList(queue, -1, &event, NULL));
  GIVES(CL_INVALID_VALUE, clGetDeviceInfo(device, CL_DEVICE_NAME, 2, got, NULL));
  GIVES(CL_INVALID_VALUE, clGetDeviceInfo(device, CL_DEVICE_NAME, 256, (void *)8, NULL));
  GIVES(CL_INVALID_VALUE, clGetDeviceInfo(device, 0, 256, got, NULL));
  GIVES(CL_DEVICE_NOT_FOUND, clGetDeviceIDs(platform, CL_DEVICE_TYPE_CPU, 1, devices, NULL));
  REFUSED(CL_INVALID_QUEUE_PROPERTIES, clCreateCommandQueue, context, device,
          CL_QUEUE_ON_DEVICE | CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE);
  REFUSED(CL_INVALID_PROPERTY, clCreateContext, (cl_context_properties[]){1, 1, 0}, 1, &device,
          NULL, NULL);
}
