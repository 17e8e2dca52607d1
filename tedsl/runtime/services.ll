; Scratch memory and the clock.
;
; Each thread keeps a stack of the blocks that it has given back. Allocations nest, so a kernel
; that is called again finds each of its blocks on top just when it needs it.

; The 64 bytes before a block's memory: the next free block, this one's size, and the total size
; of the stack from here down.
%Header = type { ptr, i64, i64 }
@key = internal global i64 0

declare i32 @pthread_key_create(ptr, ptr)
declare ptr @pthread_getspecific(i64)
declare i32 @pthread_setspecific(i64, ptr)
declare i32 @posix_memalign(ptr, i64, i64)
declare void @free(ptr)
declare i32 @clock_gettime(i32, ptr)

define void @tedsl_start_services() {
  call i32 @pthread_key_create(ptr @key, ptr @free_all)
  ret void
}

; Memory aligned to 64 bytes, or null.
define ptr @tedsl_acquire(i64 %size) {
entry:
  %result = alloca ptr
  %key = load i64, ptr @key
  %top = call ptr @pthread_getspecific(i64 %key)
  %empty = icmp eq ptr %top, null
  %huge = icmp ugt i64 %size, $kept_bytes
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
  br label %found
found:
  %block = phi ptr [%top, %pop], [%fresh, %label]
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
  %too_much = icmp ugt i64 %total, $kept_bytes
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
  %block = phi ptr [%top, %entry], [%next, %again]
  %next = load ptr, ptr %block
  call void @free(ptr %block)
  %last = icmp eq ptr %next, null
  br i1 %last, label %done, label %again
done:
  ret void
}

; Nanoseconds since some fixed time.
define i64 @tedsl_clock() {
  %time = alloca [2 x i64]
  call i32 @clock_gettime(i32 $monotonic, ptr %time)
  %fraction.at = getelementptr i64, ptr %time, i64 1
  %seconds = load i64, ptr %time
  %fraction = load i64, ptr %fraction.at
  %whole = mul i64 %seconds, 1000000000
  %now = add i64 %whole, %fraction
  ret i64 %now
}
