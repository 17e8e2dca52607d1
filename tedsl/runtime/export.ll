; What Python does for the pool and the allocator, an exported kernel does for itself.

@tedsl_threads = external global i64
@started = internal global [2 x i64] [i64 $once_initializer, i64 0]

declare void @tedsl_reset_pool()
declare void @tedsl_start_services()
declare i32 @pthread_once(ptr, ptr)
declare i32 @pthread_atfork(ptr, ptr, ptr)
declare i64 @sysconf(i32)

define void @tedsl_export_start() {
  call i32 @pthread_once(ptr @started, ptr @start)
  ret void
}

define void @tedsl_export_threads(i32 %count) {
  call void @tedsl_export_start()
  %wide = sext i32 %count to i64
  call void @set_threads(i64 %wide)
  ret void
}

define internal void @start() {
  call void @tedsl_start_services()
  call void @tedsl_reset_pool()
  call i32 @pthread_atfork(ptr null, ptr null, ptr @tedsl_reset_pool)
  %cpus = call i64 @sysconf(i32 $online_cpus)
  call void @set_threads(i64 %cpus)
  ret void
}

define internal void @set_threads(i64 %count) {
  %some = call i64 @llvm.smax.i64(i64 %count, i64 1)
  %allowed = call i64 @llvm.smin.i64(i64 %some, i64 $max_threads)
  store atomic i64 %allowed, ptr @tedsl_threads monotonic, align 8
  ret void
}
