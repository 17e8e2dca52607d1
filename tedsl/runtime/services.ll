; Scratch memory, the clock, and the stack and floating-point mode with which kernels run.
;
; Each thread keeps a stack of the blocks that it has given back. Allocations nest, so a kernel
; that is called again finds each of its blocks on top just when it needs it.

; The 64 bytes before a block's memory: the next free block, this one's size, and the total size
; of the stack from here down.
%Header = type { ptr, i64, i64 }
@key = internal global i64 0
@stack_key = internal global i64 0
@kept_bytes = internal constant i64 268435456   ; what a thread keeps for its next call
@tedsl_monotonic_clock = external constant i32
@tedsl_flush_bits = external constant i64

declare i32 @pthread_key_create(ptr, ptr)
declare i32 @pthread_key_delete(i64)
declare ptr @pthread_getspecific(i64)
declare i32 @pthread_setspecific(i64, ptr)
declare i32 @posix_memalign(ptr, i64, i64)
declare ptr @malloc(i64)
declare void @free(ptr)
declare i32 @madvise(ptr, i64, i32)
declare i64 @tedsl_float_mode()
declare void @tedsl_set_float_mode(i64)
declare i32 @clock_gettime(i32, ptr)

define void @tedsl_start_services() {
  call i32 @pthread_key_create(ptr @key, ptr @free_all)
  call i32 @pthread_key_create(ptr @stack_key, ptr @free)
  ret void
}

; Free what this thread keeps. What other threads keep is lost, since they must not come back.
define void @tedsl_stop_services() {
  %key = load i64, ptr @key
  %top = call ptr @pthread_getspecific(i64 %key)
  call i32 @pthread_key_delete(i64 %key)
  call void @free_all(ptr %top)
  %stack_key = load i64, ptr @stack_key
  %stack = call ptr @pthread_getspecific(i64 %stack_key)
  call i32 @pthread_key_delete(i64 %stack_key)
  call void @free(ptr %stack)
  ret void
}

; run(data, slots, report), with subnormals as zeros unless `flushes` is 0.
define i32 @tedsl_call(ptr %run, ptr %data, ptr %slots, ptr %report, i64 %flushes) {
entry:
  %is_plain = icmp eq i64 %flushes, 0
  br i1 %is_plain, label %plain, label %flush
plain:
  %status = call i32 @on_own_stack(ptr %run, ptr %data, ptr %slots, ptr %report)
  ret i32 %status
flush:
  %mode = call i64 @tedsl_float_mode()
  %bits = load i64, ptr @tedsl_flush_bits
  %flushing = or i64 %mode, %bits
  call void @tedsl_set_float_mode(i64 %flushing)
  %status.flushed = call i32 @on_own_stack(ptr %run, ptr %data, ptr %slots, ptr %report)
  call void @tedsl_set_float_mode(i64 %mode)
  ret i32 %status.flushed
}

; A kernel may need a megabyte of stack, and its caller may have 32 KiB. So each calling thread gets
; a second stack, as large as a worker's, of which only the pages that are touched take memory.
define internal i32 @on_own_stack(ptr %run, ptr %data, ptr %slots, ptr %report) noinline {
entry:
  %key = load i64, ptr @stack_key
  %kept = call ptr @pthread_getspecific(i64 %key)
  %is_new = icmp eq ptr %kept, null
  br i1 %is_new, label %allocate, label %switch
allocate:
  %fresh = call ptr @malloc(i64 8388608)
  call i32 @pthread_setspecific(i64 %key, ptr %fresh)
  br label %switch
switch:
  %stack = phi ptr [%kept, %entry], [%fresh, %allocate]
  %callers = call ptr @llvm.stacksave.p0()
  %end = getelementptr i8, ptr %stack, i64 8388608
  %refused = icmp eq ptr %stack, null
  %top = select i1 %refused, ptr %callers, ptr %end
  call void @llvm.stackrestore.p0(ptr %top)
  ; Outside the entry block, this makes LLVM find the frame by the frame pointer, which stays put.
  %saved = alloca ptr
  store volatile ptr %callers, ptr %saved
  %status = call i32 %run(ptr %data, ptr %slots, ptr %report)
  %back = load volatile ptr, ptr %saved
  call void @llvm.stackrestore.p0(ptr %back)
  ret i32 %status
}

; Memory aligned to 64 bytes, or null.
define ptr @tedsl_acquire(i64 %size) {
entry:
  %result = alloca ptr
  %key = load i64, ptr @key
  %top = call ptr @pthread_getspecific(i64 %key)
  %empty = icmp eq ptr %top, null
  %limit = load i64, ptr @kept_bytes
  %huge = icmp ugt i64 %size, %limit
  %skip = or i1 %empty, %huge
  br i1 %skip, label %allocate, label %pop
pop:
  %next = load ptr, ptr %top
  call i32 @pthread_setspecific(i64 %key, ptr %next)
  %room.at = getelementptr %Header, ptr %top, i64 0, i32 1
  %room = load i64, ptr %room.at
  %fits = icmp ule i64 %size, %room
  br i1 %fits, label %found, label %discard
discard:
  call void @free(ptr %top)
  br label %allocate
allocate:
  %total = add i64 %size, 64
  %error = call i32 @posix_memalign(ptr %result, i64 64, i64 %total)
  %refused = icmp ne i32 %error, 0
  br i1 %refused, label %none, label %label
label:
  %fresh = load ptr, ptr %result
  %size.at = getelementptr %Header, ptr %fresh, i64 0, i32 1
  store i64 %size, ptr %size.at
  %large = icmp uge i64 %size, 2097152
  br i1 %large, label %advise, label %found
; Ask Linux for huge pages, as NumPy does for its arrays. Jumps within small ones miss the TLB.
advise:
  %page = call ptr @llvm.ptrmask.p0.i64(ptr %fresh, i64 -4096)
  call i32 @madvise(ptr %page, i64 %size, i32 14)
  br label %found
found:
  %block = phi ptr [%top, %pop], [%fresh, %label], [%fresh, %advise]
  %memory = getelementptr i8, ptr %block, i64 64
  ret ptr %memory
none:
  ret ptr null
}

define void @tedsl_release(ptr %memory) {
entry:
  %block = getelementptr i8, ptr %memory, i64 -64
  %size.at = getelementptr %Header, ptr %block, i64 0, i32 1
  %size = load i64, ptr %size.at
  %key = load i64, ptr @key
  %top = call ptr @pthread_getspecific(i64 %key)
  %empty = icmp eq ptr %top, null
  br i1 %empty, label %weigh, label %add
add:
  %below.at = getelementptr %Header, ptr %top, i64 0, i32 2
  %below = load i64, ptr %below.at
  %sum = add i64 %below, %size
  br label %weigh
weigh:
  %total = phi i64 [%size, %entry], [%sum, %add]
  %limit = load i64, ptr @kept_bytes
  %too_much = icmp ugt i64 %total, %limit
  br i1 %too_much, label %discard, label %push
push:
  %total.at = getelementptr %Header, ptr %block, i64 0, i32 2
  store ptr %top, ptr %block
  store i64 %total, ptr %total.at
  call i32 @pthread_setspecific(i64 %key, ptr %block)
  ret void
discard:
  call void @free(ptr %block)
  ret void
}

; Run when a thread that holds blocks exits.
define internal void @free_all(ptr %top) {
entry:
  br label %again
again:
  %block = phi ptr [%top, %entry], [%next, %one]
  %none_left = icmp eq ptr %block, null
  br i1 %none_left, label %done, label %one
one:
  %next = load ptr, ptr %block
  call void @free(ptr %block)
  br label %again
done:
  ret void
}

; Nanoseconds since some fixed time.
define i64 @tedsl_clock() {
  %time = alloca [2 x i64]
  %clock = load i32, ptr @tedsl_monotonic_clock
  call i32 @clock_gettime(i32 %clock, ptr %time)
  %fraction.at = getelementptr i64, ptr %time, i64 1
  %seconds = load i64, ptr %time
  %fraction = load i64, ptr %fraction.at
  %whole = mul i64 %seconds, 1000000000
  %now = add i64 %whole, %fraction
  ret i64 %now
}
