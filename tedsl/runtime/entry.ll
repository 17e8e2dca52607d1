; The function that Python calls for every kernel. It takes arguments that are just right, and
; declines all others, with nothing changed, to the slow path. entry.py builds its tables.
;
; Two shorthands stand for addresses, and native.py expands them into getelementptr instructions:
; `%Type(%p, n)` is field n of the structure at %p, and `%p[%i]` is the i-th 8-byte word from %p.

; CPython's and NumPy's objects, as far as they are read here.
%Object = type { i64, ptr }                                     ; references, type
%Array = type { %Object, ptr, i32, ptr, ptr, ptr, ptr, i32 }    ; data, rank, shape, _, _, dtype, flags
%DType = type { %Object, ptr, i8, i8, i8, i8, i32 }             ; _, _, _, byte order, _, number

%Kernel = type {
  i64, i64, i64,    ; 0 parameters, 1 inputs (-1 if they are not enough), 2 outputs
  i64, i64, i64,    ; 3 slots, 4 words in a report, 5 the largest size of a brief call
  ptr, ptr,         ; 6 tedsl_prepare, 7 tedsl_run
  ptr, ptr, ptr     ; 8 the slow path, 9 what raises a report, 10 the parameters
}
%Param = type {
  i64, ptr,         ; 0 role (0 integer, 1 float, 2 input, 3 output), 1 Python type
  i64, i64, i64,    ; of a scalar: 2 slot, 3 lowest and 4 highest value
  ptr, i64, i64,    ; of an array: 5 dtype, 6 a bit for each number of that dtype, 7 item size,
  i64, i64, ptr     ; 8 the flags it needs, 9 rank, 10 extents (~slot for those in slots)
}

declare ptr @PyTuple_GetItem(ptr, i64)
declare ptr @PyTuple_New(i64)
declare i32 @PyTuple_SetItem(ptr, i64, ptr)
declare ptr @PyBytes_AsString(ptr)
declare ptr @PyBytes_FromStringAndSize(ptr, i64)
declare i64 @PyLong_AsLongLongAndOverflow(ptr, ptr)
declare double @PyFloat_AsDouble(ptr)
declare ptr @PyObject_Vectorcall(ptr, ptr, i64, ptr)
declare ptr @PyObject_CallOneArg(ptr, ptr)
declare ptr @PyEval_SaveThread()
declare void @PyEval_RestoreThread(ptr)
declare void @PyErr_Clear()
declare void @Py_IncRef(ptr)
declare void @Py_DecRef(ptr)
declare ptr @PyArray_NewFromDescr(ptr, ptr, i32, ptr, ptr, ptr, i32, ptr)

define ptr @tedsl_entry(ptr %self, ptr %args, i64 %given, ptr %keywords) {
entry:
  %table = call ptr @PyTuple_GetItem(ptr %self, i64 0)
  %k = call ptr @PyBytes_AsString(ptr %table)
  %count = load i64, ptr %k
  %inputs = load i64, ptr %Kernel(%k, 1)
  %outputs = load i64, ptr %Kernel(%k, 2)
  %slot_count = load i64, ptr %Kernel(%k, 3)
  %report_words = load i64, ptr %Kernel(%k, 4)
  %params = load ptr, ptr %Kernel(%k, 10)
  ; For each parameter: its object, its shape, and where its memory begins and ends.
  %objects = alloca ptr, i64 %count
  %shapes = alloca ptr, i64 %count
  %data = alloca ptr, i64 %count
  %ends = alloca ptr, i64 %count
  %slots = alloca i64, i64 %slot_count
  %report = alloca i64, i64 %report_words
  %results = alloca ptr, i64 %outputs
  %extents = alloca [64 x i64]
  %overflow = alloca i32
  store i64 0, ptr %report
  %allocates = icmp ne i64 %given, %count
  %inputs_alone = icmp eq i64 %given, %inputs
  %miscounted = select i1 %inputs_alone, i1 false, i1 %allocates
  %named = icmp ne ptr %keywords, null
  %unusual = or i1 %miscounted, %named
  br i1 %unusual, label %decline, label %take

; First, types, dtypes, ranks and layouts.
take:
  %i = phi i64 [0, %entry], [%i.next, %taken], [%i.next, %omitted]
  %used = phi i64 [0, %entry], [%used.next, %taken], [%used, %omitted]
  %largest = phi i64 [0, %entry], [%largest.next, %taken], [%largest, %omitted]
  %i.next = add i64 %i, 1
  %all_taken = icmp eq i64 %i, %count
  br i1 %all_taken, label %prepare, label %take.one
take.one:
  %p = getelementptr %Param, ptr %params, i64 %i
  %role = load i64, ptr %p
  %is_output = icmp eq i64 %role, 3
  %is_omitted = and i1 %is_output, %allocates
  store ptr null, ptr %objects[%i]
  store ptr null, ptr %data[%i]
  store ptr null, ptr %ends[%i]
  br i1 %is_omitted, label %omitted, label %take.type
omitted:
  br label %take
take.type:
  %x = load ptr, ptr %args[%used]
  %used.next = add i64 %used, 1
  %type = load ptr, ptr %Object(%x, 1)
  %type.wanted = load ptr, ptr %Param(%p, 1)
  %slot = load i64, ptr %Param(%p, 2)
  %type.right = icmp eq ptr %type, %type.wanted
  br i1 %type.right, label %take.role, label %decline
take.role:
  switch i64 %role, label %take.array [i64 0, label %take.integer  i64 1, label %take.float]
take.integer:
  %integer = call i64 @PyLong_AsLongLongAndOverflow(ptr %x, ptr %overflow)
  store i64 %integer, ptr %slots[%slot]
  %overflowed = load i32, ptr %overflow
  %lowest = load i64, ptr %Param(%p, 3)
  %highest = load i64, ptr %Param(%p, 4)
  %fits = icmp eq i32 %overflowed, 0
  %above = icmp sge i64 %integer, %lowest
  %below = icmp sle i64 %integer, %highest
  %between = and i1 %above, %below
  %integer.right = and i1 %fits, %between
  br i1 %integer.right, label %taken, label %decline
take.float:
  %float = call double @PyFloat_AsDouble(ptr %x)
  store double %float, ptr %slots[%slot]
  br label %taken
take.array:
  store ptr %x, ptr %objects[%i]
  %shape = load ptr, ptr %Array(%x, 3)
  store ptr %shape, ptr %shapes[%i]
  %dtype = load ptr, ptr %Array(%x, 6)
  %number = load i32, ptr %DType(%dtype, 6)
  %number.wide = zext i32 %number to i64
  %bit = call i64 @llvm.umin.i64(i64 %number.wide, i64 63)
  %numbers = load i64, ptr %Param(%p, 6)
  %shifted = lshr i64 %numbers, %bit
  %number.right = trunc i64 %shifted to i1
  %order = load i8, ptr %DType(%dtype, 4)
  %order.right = icmp ne i8 %order, 62      ; '>'
  %dtype.right = and i1 %number.right, %order.right
  %flags = load i32, ptr %Array(%x, 7)
  %flags.wanted = load i32, ptr %Param(%p, 8)
  %flags.present = and i32 %flags, %flags.wanted
  %flags.right = icmp eq i32 %flags.present, %flags.wanted
  %rank = load i32, ptr %Array(%x, 2)
  %rank.wanted = load i32, ptr %Param(%p, 9)
  %rank.right = icmp eq i32 %rank, %rank.wanted
  %layout.right = and i1 %flags.right, %rank.right
  %array.right = and i1 %dtype.right, %layout.right
  br i1 %array.right, label %taken, label %decline
taken:
  %magnitude = phi i64 [%integer, %take.integer], [0, %take.float], [0, %take.array]
  %largest.next = call i64 @llvm.smax.i64(i64 %largest, i64 %magnitude)
  br label %take

prepare:
  %prepare.function = load ptr, ptr %Kernel(%k, 6)
  %unmet = call i32 %prepare.function(ptr %shapes, ptr %slots, ptr %report)
  %prepared = icmp eq i32 %unmet, 0
  br i1 %prepared, label %fit, label %decline

; Then shapes, and the outputs that were left out. From here on, `results` holds references.
fit:
  %j = phi i64 [0, %prepare], [%j.next, %fit.one], [%j.next, %place], [%j.next, %keep]
  %held = phi i64 [0, %prepare], [%held, %fit.one], [%held, %place], [%held.next, %keep]
  %work = phi i64 [%largest, %prepare], [%work, %fit.one], [%work.next, %place], [%work.next, %keep]
  %j.next = add i64 %j, 1
  %all_fit = icmp eq i64 %j, %count
  br i1 %all_fit, label %separate, label %fit.one
fit.one:
  %q = getelementptr %Param, ptr %params, i64 %j
  %q.role = load i64, ptr %q
  %is_array = icmp uge i64 %q.role, 2
  br i1 %is_array, label %fit.array, label %fit
fit.array:
  %passed = load ptr, ptr %objects[%j]
  %missing = icmp eq ptr %passed, null
  %passed.shape = load ptr, ptr %shapes[%j]
  %actual = select i1 %missing, ptr %extents, ptr %passed.shape
  %q.rank = load i64, ptr %Param(%q, 9)
  %declared = load ptr, ptr %Param(%q, 10)
  br label %axis
axis:
  %a = phi i64 [0, %fit.array], [%a.next, %axis.compare]
  %elements = phi i64 [1, %fit.array], [%elements.next, %axis.compare]
  %all_axes = icmp eq i64 %a, %q.rank
  br i1 %all_axes, label %fitted, label %axis.one
axis.one:
  %code = load i64, ptr %declared[%a]
  %in_slot = icmp slt i64 %code, 0
  br i1 %in_slot, label %axis.slot, label %axis.compare
axis.slot:
  %place.of = xor i64 %code, -1
  %computed = load i64, ptr %slots[%place.of]
  br label %axis.compare
axis.compare:
  %extent = phi i64 [%code, %axis.one], [%computed, %axis.slot]
  store i64 %extent, ptr %extents[%a]
  %extent.actual = load i64, ptr %actual[%a]
  %elements.next = mul i64 %elements, %extent
  %a.next = add i64 %a, 1
  %extent.right = icmp eq i64 %extent, %extent.actual
  br i1 %extent.right, label %axis, label %give_up
fitted:
  br i1 %missing, label %create, label %place
create:
  %ndarray = load ptr, ptr %Param(%q, 1)
  %q.dtype = load ptr, ptr %Param(%q, 5)
  %q.rank.narrow = trunc i64 %q.rank to i32
  call void @Py_IncRef(ptr %q.dtype)
  %created = call ptr @PyArray_NewFromDescr(ptr %ndarray, ptr %q.dtype, i32 %q.rank.narrow,
                                            ptr %extents, ptr null, ptr null, i32 0, ptr null)
  %refused = icmp eq ptr %created, null
  br i1 %refused, label %forget_error, label %place
place:
  %array = phi ptr [%passed, %fitted], [%created, %create]
  %begin = load ptr, ptr %Array(%array, 1)
  %item_size = load i64, ptr %Param(%q, 7)
  %bytes = mul i64 %elements, %item_size
  %end = getelementptr i8, ptr %begin, i64 %bytes
  store ptr %begin, ptr %data[%j]
  store ptr %end, ptr %ends[%j]
  %work.next = call i64 @llvm.smax.i64(i64 %work, i64 %elements)
  %q.is_output = icmp eq i64 %q.role, 3
  br i1 %q.is_output, label %keep, label %fit
keep:
  %borrowed = select i1 %missing, ptr null, ptr %array
  call void @Py_IncRef(ptr %borrowed)
  store ptr %array, ptr %results[%held]
  %held.next = add i64 %held, 1
  br label %fit

separate:
  br i1 %allocates, label %run, label %separate.test
separate.test:
  %overlap = call i1 @overlaps(ptr %params, i64 %count, ptr %data, ptr %ends)
  br i1 %overlap, label %give_up, label %run

run:
  %run.function = load ptr, ptr %Kernel(%k, 7)
  %brief_up_to = load i64, ptr %Kernel(%k, 5)
  %brief = icmp sle i64 %work, %brief_up_to
  br i1 %brief, label %run.holding, label %run.released
run.holding:
  %status.holding = call i32 %run.function(ptr %data, ptr %slots, ptr %report)
  br label %ran
run.released:
  %thread = call ptr @PyEval_SaveThread()
  %status.released = call i32 %run.function(ptr %data, ptr %slots, ptr %report)
  call void @PyEval_RestoreThread(ptr %thread)
  br label %ran
ran:
  %status = phi i32 [%status.holding, %run.holding], [%status.released, %run.released]
  %succeeded = icmp eq i32 %status, 0
  br i1 %succeeded, label %succeed, label %raise
succeed:
  %result = call ptr @pack(ptr %results, i64 %held)
  ret ptr %result
raise:
  call void @drop(ptr %results, i64 %held)
  %report_bytes = mul i64 %report_words, 8
  %copy = call ptr @PyBytes_FromStringAndSize(ptr %report, i64 %report_bytes)
  %uncopied = icmp eq ptr %copy, null
  br i1 %uncopied, label %raised, label %raise.report
raise.report:
  %raiser = load ptr, ptr %Kernel(%k, 9)
  call ptr @PyObject_CallOneArg(ptr %raiser, ptr %copy)
  call void @Py_DecRef(ptr %copy)
  br label %raised
raised:
  ret ptr null

forget_error:
  call void @PyErr_Clear()
  br label %give_up
give_up:
  call void @drop(ptr %results, i64 %held)
  br label %decline
decline:
  %slow = load ptr, ptr %Kernel(%k, 8)
  %answer = call ptr @PyObject_Vectorcall(ptr %slow, ptr %args, i64 %given, ptr %keywords)
  ret ptr %answer
}

; Whether an output shares memory with any other argument.
define internal i1 @overlaps(ptr %params, i64 %count, ptr %data, ptr %ends) {
entry:
  br label %outer
outer:
  %i = phi i64 [0, %entry], [%i.next, %outer.one], [%i.next, %inner]
  %i.next = add i64 %i, 1
  %finished = icmp eq i64 %i, %count
  br i1 %finished, label %no, label %outer.one
outer.one:
  %p = getelementptr %Param, ptr %params, i64 %i
  %role = load i64, ptr %p
  %begin = load ptr, ptr %data[%i]
  %end = load ptr, ptr %ends[%i]
  %is_output = icmp eq i64 %role, 3
  br i1 %is_output, label %inner, label %outer
inner:
  %j = phi i64 [0, %outer.one], [%j.next, %inner.one]
  %compared = icmp eq i64 %j, %count
  br i1 %compared, label %outer, label %inner.one
inner.one:
  %j.next = add i64 %j, 1
  %other.begin = load ptr, ptr %data[%j]
  %other.end = load ptr, ptr %ends[%j]
  %starts_before = icmp ult ptr %begin, %other.end
  %ends_after = icmp ugt ptr %end, %other.begin
  %meets = and i1 %starts_before, %ends_after
  %another = icmp ne i64 %i, %j
  %clash = and i1 %meets, %another
  br i1 %clash, label %yes, label %inner
yes:
  ret i1 true
no:
  ret i1 false
}

; The one object, or else a tuple of them, taking over the references.
define internal ptr @pack(ptr %objects, i64 %count) {
entry:
  %single = icmp eq i64 %count, 1
  br i1 %single, label %one, label %several
one:
  %only = load ptr, ptr %objects
  ret ptr %only
several:
  %tuple = call ptr @PyTuple_New(i64 %count)
  %refused = icmp eq ptr %tuple, null
  br i1 %refused, label %abandon, label %fill
fill:
  %i = phi i64 [0, %several], [%i.next, %fill.one]
  %full = icmp eq i64 %i, %count
  br i1 %full, label %done, label %fill.one
fill.one:
  %item = load ptr, ptr %objects[%i]
  call i32 @PyTuple_SetItem(ptr %tuple, i64 %i, ptr %item)
  %i.next = add i64 %i, 1
  br label %fill
abandon:
  call void @drop(ptr %objects, i64 %count)
  br label %done
done:
  ret ptr %tuple
}

define internal void @drop(ptr %objects, i64 %count) {
entry:
  br label %next
next:
  %i = phi i64 [0, %entry], [%i.next, %one]
  %finished = icmp eq i64 %i, %count
  br i1 %finished, label %done, label %one
one:
  %item = load ptr, ptr %objects[%i]
  call void @Py_DecRef(ptr %item)
  %i.next = add i64 %i, 1
  br label %next
done:
  ret void
}
