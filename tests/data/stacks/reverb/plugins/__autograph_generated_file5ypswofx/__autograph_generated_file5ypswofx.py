# coding=utf-8
def outer_factory():

    def inner_factory(ag__):

        def tf____call__(self, inputs: tf.Tensor, *args: Any, **options: Any) -> Any:
            with ag__.FunctionScope('__call__', 'fscope', ag__.STD) as fscope:
                do_return = False
                retval_ = ag__.UndefinedReturnValue()

                def get_state():
                    return ()

                def set_state(block_vars):
                    pass

                def if_body():
                    ag__.converted_call(ag__.ld(self).build, (ag__.ld(inputs).shape[-1],), None, fscope)

                def else_body():
                    pass
                ag__.if_stmt(ag__.not_(ag__.ld(self)._is_built), if_body, else_body, get_state, set_state, (), 0)
                try:
                    do_return = True
                    retval_ = ag__.converted_call(ag__.ld(self).call, (ag__.converted_call(ag__.ld(self)._cast, (ag__.ld(inputs),), None, fscope),) + tuple(ag__.ld(args)), dict(**ag__.ld(options)), fscope)
                except:
                    do_return = False
                    raise
                return fscope.ret(retval_, do_return)
        return tf____call__
    return inner_factory